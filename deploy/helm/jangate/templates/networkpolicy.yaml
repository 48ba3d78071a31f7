{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $peers := list (dict "podSelector" (dict "matchLabels" (include "jangate.selector" $ | fromYaml))) }}
{{- /* Link-local, Alibaba's and Azure's own; then link-local, AWS's and Google's for IPv6. */}}
{{- $v4 := list "169.254.0.0/16" "100.100.100.200/32" "168.63.129.16/32" }}
{{- $v6 := list "fe80::/10" "fd00:ec2::/32" "fd20:ce::254/128" }}
{{- range .egress.except }}
{{- if contains ":" . }}{{ $v6 = append $v6 . }}{{ else }}{{ $v4 = append $v4 . }}{{ end }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "jangate.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "jangate.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A rule with an empty list of peers would allow everyone, so such rules are left out.
  ingress:
    - ports: [{port: 8787}]
      from:
        {{- concat $peers (default list .clients) | toYaml | nindent 8 }}
    {{- with .metrics }}
    - ports: [{port: 9787}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  egress:
    - ports: [{port: 8787}]
      to:
        {{- toYaml $peers | nindent 8 }}
    {{- if $.Values.store.bundled.enabled }}
    - ports: [{port: 5432}]
      to:
        - podSelector:
            matchLabels:
              {{- include "jangate.postgres.selector" $ | nindent 14 }}
    {{- end }}
    # To any address, since a node's DNS cache is often link-local.
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- with .egress.pods }}
    - to:
        {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- if .egress.anyAddress }}
    - to:
        - ipBlock: {cidr: 0.0.0.0/0, except: {{ toJson $v4 }}}
        - ipBlock: {cidr: "::/0", except: {{ toJson $v6 }}}
    {{- end }}
    {{- with .egress.rules }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- if $.Values.store.bundled.enabled }}
---
# Only the gateway reaches the bundled Postgres, which reaches nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "jangate.postgres.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "jangate.postgres.selector" $ | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 5432}]
      from:
        {{- toYaml $peers | nindent 8 }}
{{- end }}
{{- end }}
{{- end }}
