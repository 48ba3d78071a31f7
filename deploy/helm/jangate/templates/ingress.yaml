{{- with .Values.ingress }}
{{- if .enabled }}
{{- /* "16MiB" is "16m" to nginx, which takes only whole numbers. A larger unit becomes 0, for no limit. */}}
{{- $size := dig "limits" "max_history" "64MiB" (default dict $.Values.config) }}
{{- $size = ternary $size (int64 $size) (kindIs "string" $size) | toString | lower }}
{{- $unit := regexFind "[kmgt]" $size }}
{{- $maxBody := ternary "0" (print (regexFind "[0-9.]+" $size | ceil | int64) $unit) (eq $unit "t") }}
{{- $defaults := dict
  "nginx.ingress.kubernetes.io/proxy-body-size" $maxBody
  "nginx.ingress.kubernetes.io/proxy-buffering" "off"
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
