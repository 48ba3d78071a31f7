apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "jangate.metadata" (list . "") | nindent 2 }}
data:
  jangate.toml: |
    {{- include "jangate.config" . | trim | nindent 4 }}
