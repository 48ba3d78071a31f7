{{- include "jangate.validate" . }}
{{- $name := include "jangate.name" . }}
{{- $clustered := include "jangate.clustered" . }}
{{- $anyAddress := ternary "[::]" "0.0.0.0" .Values.ipv6 -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "jangate.metadata" (list . "") | nindent 2 }}
spec:
  serviceName: {{ $name }}-nodes
  podManagementPolicy: Parallel
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "jangate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "jangate.selector" . | fromYaml) (default dict .Values.podLabels) | toYaml | nindent 8 }}
      annotations:
        checksum/config: {{ list (include "jangate.config" .) .Values.secrets.env | toJson | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      # A Service's variables could start with JANGATE_, and be read as settings.
      enableServiceLinks: false
      {{- if include "jangate.bubblewrap" . }}
      # Kubernetes unmasks /proc only in a user namespace.
      hostUsers: false
      {{- end }}
      terminationGracePeriodSeconds: {{ add .Values.shutdown.preStopSeconds .Values.shutdown.drainSeconds 5 }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $key }}
      {{- dict $key . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "jangate.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: jangate
          {{- with .Values.image }}
          image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8787}
            - {name: admin, containerPort: 9787}
          # These are variables because the image's own would beat the config file.
          env:
            - {name: JANGATE_CONFIG, value: /etc/jangate/config/jangate.toml}
            - {name: JANGATE_SERVER__LISTEN, value: "{{ $anyAddress }}:8787"}
            - {name: JANGATE_SERVER__ADMIN_LISTEN, value: "{{ $anyAddress }}:9787"}
            - {name: JANGATE_SERVER__DATA_DIR, value: /var/lib/jangate}
            - {name: JANGATE_SERVER__USERS_DIR, value: /var/lib/jangate-users}
            - {name: JANGATE_SERVER__DRAIN_TIMEOUT, value: "{{ int .Values.shutdown.drainSeconds }}s"}
            {{- if $clustered }}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
            - {name: JANGATE_CLUSTER__ADVERTISE, value: "{{ ternary "[$(POD_IP)]" "$(POD_IP)" .Values.ipv6 }}:8787"}
            - {name: JANGATE_CLUSTER__SECRET_FILE, value: /etc/jangate/cluster/secret}
            {{- $bundled := dict "name" (include "jangate.postgres.name" .) "key" "url" }}
            - name: JANGATE_STORE__URL
              valueFrom:
                secretKeyRef: {{ ternary $bundled .Values.store.urlFrom .Values.store.bundled.enabled | toJson }}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- $secrets := default list .Values.secrets.envFrom }}
          {{- if .Values.secrets.env }}
          {{- $secrets = append $secrets (print $name "-env") }}
          {{- end }}
          {{- with $secrets }}
          envFrom:
            {{- range . }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          {{- end }}
          {{- range $probe, $path := dict "startup" "/healthz" "liveness" "/healthz" "readiness" "/readyz" }}
          {{ $probe }}Probe:
            httpGet: {path: {{ $path }}, port: http}
            {{- with get $.Values.probes $probe }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- end }}
          {{- with .Values.shutdown.preStopSeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ int . }}}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "jangate.securityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/jangate}
            - {name: users, mountPath: /var/lib/jangate-users}
            - {name: config, mountPath: /etc/jangate/config, readOnly: true}
            {{- if $clustered }}
            - {name: cluster, mountPath: /etc/jangate/cluster, readOnly: true}
            {{- end }}
            {{- if .Values.store.rootFrom.name }}
            - {name: postgres-root, mountPath: /etc/jangate/postgres, readOnly: true}
            {{- end }}
            {{- range $index, $secret := .Values.secrets.files }}
            - {name: secret-{{ $index }}, mountPath: "/etc/jangate/secrets/{{ $secret }}", readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if not .Values.data.persistent }}
        - name: data
          emptyDir: {sizeLimit: {{ quote .Values.data.size }}}
        {{- end }}
        - name: users
          persistentVolumeClaim:
            claimName: {{ .Values.users.existingClaim | default (print $name "-users") | quote }}
        - name: config
          configMap: {name: {{ $name }}}
        {{- if $clustered }}
        {{- $from := .Values.cluster.secretFrom }}
        - name: cluster
          secret:
            secretName: {{ $from.name | default (print $name "-cluster") | quote }}
            items:
              - {key: {{ ternary "secret" $from.key (empty $from.name) | quote }}, path: secret}
        {{- end }}
        {{- if .Values.store.rootFrom.name }}
        # Only this key, since such a Secret often holds the root's private key too.
        - name: postgres-root
          secret:
            secretName: {{ quote .Values.store.rootFrom.name }}
            items:
              - {key: {{ quote .Values.store.rootFrom.key }}, path: root.pem}
        {{- end }}
        {{- range $index, $secret := .Values.secrets.files }}
        - name: secret-{{ $index }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if .Values.data.persistent }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.data.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote .Values.data.size }}
  {{- end }}
