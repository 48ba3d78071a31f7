# Gives the agent a shell, confined by Landlock, and users the file routes. See docs/deployment.md.
services:
  gateway:
    build:
      target: shell
    # The gateway and all its sandboxes share this. It stops the largest sandbox before it runs out.
    mem_limit: ${MEMORY:-4g}
    environment:
      JANGATE_PROFILES__DEFAULT__BUILTINS: "true"
      JANGATE_PROFILES__DEFAULT__FILES: "true"
      JANGATE_PROFILES__DEFAULT__SANDBOX: landlock
