apiVersion: v1
kind: Service
metadata:
  {{- include "jangate.metadata" (list . "") | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "jangate.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
---
# Lists every pod for scraping, draining ones included, and keeps the admin port off any load balancer.
apiVersion: v1
kind: Service
metadata:
  {{- include "jangate.metadata" (list . "-nodes") | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "jangate.selector" . | nindent 4 }}
  ports:
    - {name: admin, port: 9787, targetPort: admin}
