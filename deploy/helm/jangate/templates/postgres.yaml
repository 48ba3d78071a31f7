{{- with .Values.store.bundled }}
{{- if .enabled }}
{{- $name := include "jangate.postgres.name" $ }}
{{- $installed := lookup "v1" "Secret" $.Release.Namespace $name }}
{{- $password := dig "data" "password" (randAlphaNum 32 | b64enc) $installed | b64dec -}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "jangate.postgres.metadata" $ | nindent 2 }}
  annotations:
    # The claim outlives the release, and its database opens only with this password.
    helm.sh/resource-policy: keep
data:
  password: {{ b64enc $password | quote }}
  url: {{ printf "postgres://jangate:%s@%s:5432/jangate?sslmode=disable" $password $name | b64enc | quote }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "jangate.postgres.metadata" $ | nindent 2 }}
spec:
  selector:
    {{- include "jangate.postgres.selector" $ | nindent 4 }}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "jangate.postgres.metadata" $ | nindent 2 }}
spec:
  serviceName: {{ $name }}
  replicas: 1
  selector:
    matchLabels:
      {{- include "jangate.postgres.selector" $ | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "jangate.postgres.selector" $ | nindent 8 }}
    spec:
      serviceAccountName: {{ include "jangate.name" $ }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 90
      # 999 is the image's user `postgres`.
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      {{- with $.Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: postgres
          image: {{ quote .image }}
          ports:
            - {name: postgres, containerPort: 5432}
          env:
            # Below the volume's root, which belongs to root and may hold lost+found.
            - {name: PGDATA, value: /var/lib/postgresql/data/pgdata}
            - {name: POSTGRES_USER, value: jangate}
            - {name: POSTGRES_DB, value: jangate}
            - name: POSTGRES_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ $name }}, key: password}
          # Over TCP, since the server that first sets up the database listens only on its socket.
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1, --username=jangate]}
            periodSeconds: 3
            timeoutSeconds: 5
          resources:
            {{- toYaml (default dict .resources) | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: socket, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: socket, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .size }}
{{- end }}
{{- end }}
