# docs/kubernetes.md explains these.

image:
  # Build deploy/Dockerfile, and push it to your registry.
  repository: jangate
  tag: ""  # the chart's appVersion
  digest: ""  # beats the tag
  pullPolicy: IfNotPresent
  pullSecrets: []  # names

# More than one needs Postgres, under `store`.
replicas: 1

# The gateway's own settings (docs/config-reference.md). They go into a ConfigMap, so keep keys out.
config:
  log:
    format: json
  audit:
    file: "-"
  limits:
    # The gateway's own default would let one user fill the volumes below.
    disk: 2GiB

# What confines the shells of profiles with `builtins`. They need the image that has a shell.
sandbox:
  # landlock suits a `restricted` pod on Linux 6.12. bubblewrap needs Kubernetes 1.33, and the profiles below.
  kind: landlock
  # deploy/sandbox/seccomp.json on each node, as a path from the kubelet's seccomp folder.
  seccompProfile: jangate.json
  # The name that deploy/sandbox/apparmor has on each node. Empty for nodes without AppArmor.
  appArmorProfile: jangate

# Postgres. Without it, the one replica keeps its records in SQLite, on its `data` volume.
store:
  # An existing Secret with the address, like postgres://user:password@host/db?sslmode=verify-full.
  urlFrom: {name: "", key: url}
  # An existing Secret with a private root. Add sslrootcert=/etc/jangate/postgres/root.pem to the address.
  rootFrom: {name: "", key: ca.crt}
  # Or one Postgres pod, for trying out. It has no TLS, standby or backups.
  bundled:
    enabled: false
    image: docker.io/library/postgres:17
    storageClass: ""
    size: 5Gi
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 1Gi}

cluster:
  # An existing Secret with the nodes' shared secret, of 32 bytes or more. Without it, one is generated.
  secretFrom: {name: "", key: secret}

secrets:
  # Variables for a Secret that the chart makes, like OPENAI_API_KEY: sk-…
  env: {}
  # Existing Secrets whose keys become variables.
  envFrom: []
  # Existing Secrets whose keys become the files /etc/jangate/secrets/NAME/KEY.
  files: []

# More variables, as in a container's `env`.
env: []

# The grace period is the sum of these two, and 5 seconds.
shutdown:
  # How long a pod serves on while load balancers stop sending to it.
  preStopSeconds: 10
  # How long running turns then have: server.drain_timeout.
  drainSeconds: 60

# Users' workspaces and threads, shared by all pods. flock and POSIX locks must work on it.
users:
  existingClaim: ""
  storageClass: ""
  size: 20Gi
  accessMode: ""  # as installed; at first ReadWriteOnce for one replica, and otherwise ReadWriteMany

# Each pod's children's homes, and without Postgres its runs, schedules, usage and revocations.
data:
  persistent: true  # false is an emptyDir
  storageClass: ""
  size: 5Gi

# For a cluster whose pods' first address is IPv6.
ipv6: false

service:
  type: ClusterIP
  port: 8787
  annotations: {}

ingress:
  enabled: false
  className: nginx
  host: ""
  tlsSecret: ""
  # These beat the chart's own, which are for ingress-nginx.
  annotations: {}

autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70  # of the request; 0 leaves CPU out
  metrics: []  # more, as in a HorizontalPodAutoscaler
  # A pod that goes ends its leases, so they go one at a time.
  scaleDown:
    stabilizationWindowSeconds: 900
    policies:
      - {type: Pods, value: 1, periodSeconds: 300}

disruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Who may reach the main port: the ingress controller, and any tool hosts in the cluster.
  clients:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: ingress-nginx}
  # Who may reach /metrics and /admin.
  metrics:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  egress:
    # Pods that the gateway may reach, such as your own Postgres and model servers.
    pods:
      - namespaceSelector: {}
    # Whether it may reach any address but cloud metadata and the ranges in `except`.
    anyAddress: true
    except: []
    rules: []  # more, as in a NetworkPolicy

# Children and their sandboxes run in the gateway's container, and count towards these.
resources:
  requests: {cpu: 500m, memory: 1Gi}
  limits: {memory: 4Gi}

probes:
  startup: {periodSeconds: 2, timeoutSeconds: 2, failureThreshold: 60}
  liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
  readiness: {periodSeconds: 3, timeoutSeconds: 3, failureThreshold: 2}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []  # by default, across machines and zones where possible
extraVolumes: []
extraVolumeMounts: []
