{{- if .Values.secrets.env }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "jangate.metadata" (list . "-env") | nindent 2 }}
data:
  {{- range $name, $value := .Values.secrets.env }}
  {{ quote $name }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
{{- if and (include "jangate.clustered" .) (not .Values.cluster.secretFrom.name) }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (print (include "jangate.name" .) "-cluster") }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "jangate.metadata" (list . "-cluster") | nindent 2 }}
data:
  secret: {{ dig "data" "secret" (randAlphaNum 64 | b64enc) $installed | quote }}
{{- end }}
