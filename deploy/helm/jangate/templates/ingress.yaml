{{- with .Values.ingress }}
{{- if .enabled }}
{{- $limits := default dict (default dict $.Values.config).limits }}
{{- $largest := max (include "jangate.bytes" (default "64MiB" $limits.max_history)) (include "jangate.bytes" (default "100MiB" $limits.max_file)) }}
{{- $defaults := dict
  "nginx.ingress.kubernetes.io/proxy-body-size" (printf "%dm" (divf $largest 1048576 | ceil | int64))
  "nginx.ingress.kubernetes.io/proxy-buffering" "off"
  "nginx.ingress.kubernetes.io/proxy-request-buffering" "off"
  "nginx.ingress.kubernetes.io/proxy-read-timeout" "3600"
  "nginx.ingress.kubernetes.io/proxy-send-timeout" "3600"
}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "jangate.metadata" (list $ "") | nindent 2 }}
  annotations:
    {{- mergeOverwrite $defaults (default dict .annotations) | toYaml | nindent 4 }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ quote .tlsSecret }}
  {{- end }}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "jangate.name" $ }}
                port: {name: http}
{{- end }}
{{- end }}
