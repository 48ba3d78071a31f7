apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "jangate.metadata" (list . "") | nindent 2 }}
automountServiceAccountToken: false
