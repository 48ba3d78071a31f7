{{- if not .Values.users.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "jangate.metadata" (list . "-users") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes:
    - {{ include "jangate.usersAccessMode" . }}
  {{- with .Values.users.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.users.size }}
{{- end }}
