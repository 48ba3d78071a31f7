# Autoscaling on IPv6, with secrets and a volume that are already there.
image:
  repository: registry.example.com/jangate
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullSecrets: [registry]
ipv6: true
store:
  urlFrom: {name: given, key: postgres}
  rootFrom: {name: authority}
cluster:
  secretFrom: {name: given, key: nodes}
secrets:
  envFrom: [keys]
  files: [given]
env:
  - {name: RUST_LOG, value: debug}
users:
  existingClaim: shared
data:
  persistent: false
shutdown:
  preStopSeconds: 0
  drainSeconds: 30
autoscaling:
  enabled: true
  metrics:
    - type: Pods
      pods:
        metric: {name: jangate_leases}
        target: {type: AverageValue, averageValue: "500"}
disruptionBudget:
  maxUnavailable: 10%
networkPolicy:
  clients: []
  metrics: []
  egress:
    pods: []
    except: [10.0.0.0/8, "fc00::/7"]
    rules:
      - ports: [{port: 5432}]
        to: [{ipBlock: {cidr: 10.1.2.3/32}}]
podLabels: {team: agents}
podAnnotations: {prometheus.io/port: "9787"}
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: agents, operator: Exists}]
extraVolumes: [{name: scratch, emptyDir: {}}]
extraVolumeMounts: [{name: scratch, mountPath: /opt/scratch}]
config:
  store:
    schema: agents
    max_connections: 4
  auth:
    issuers:
      - issuer: https://id.example.com
        audience: jangate
        secret_file: /etc/jangate/secrets/given/issuer
  providers:
    local:
      base_url: http://models.invalid/v1
      api_key_env: LOCAL_KEY
  profiles:
    default:
      model: local/qwen
