# Three nodes, with the bundled Postgres and secrets that the chart makes.
replicas: 3
store:
  bundled: {enabled: true}
secrets:
  env:
    OPENAI_API_KEY: sk-test
shutdown:
  drainSeconds: 600
ingress:
  enabled: true
  host: agent.example.com
  tlsSecret: agent-tls
config:
  cluster:
    heartbeat: 1s
  pool:
    warm: 8
  limits:
    tokens_per_day: 2000000
    cost_per_day: 2.0
    max_history: 32MiB
  tenant_limits:
    cost_per_month: 500
  plans:
    pro: {scope: pro, cost_per_day: 7.5}
  models:
    openai/gpt-5.4-mini:
      price: {input: 0.75, cached_input: 0.075, output: 4}
  profiles:
    default:
      model: openai/gpt-5.4-mini
      models: []
      system_prompt: |
        Say "yes" or 'no'.
        Keep {{ braces }} and \ as they are.
      frontend_tools:
        - name: pick
          parameters:
            type: object
            properties:
              size: {enum: [1, 2.5, large]}
