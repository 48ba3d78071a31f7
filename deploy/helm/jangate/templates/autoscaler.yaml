{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- if not (or .cpuPercent .metrics) }}
{{- fail "autoscaling needs autoscaling.cpuPercent or autoscaling.metrics" }}
{{- end }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "jangate.metadata" (list $ "") | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ include "jangate.name" $ }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    {{- with .cpuPercent }}
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ . }}}
    {{- end }}
    {{- with .metrics }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  behavior:
    scaleDown:
      {{- toYaml .scaleDown | nindent 6 }}
{{- end }}
{{- end }}
