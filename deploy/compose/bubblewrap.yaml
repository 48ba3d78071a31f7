# Gives the agent a shell, confined by bubblewrap, and users the file routes. See docs/deployment.md.
services:
  gateway:
    extends: {file: landlock.yaml, service: gateway}
    security_opt:
      - seccomp=../sandbox/seccomp.json
      # A host with AppArmor has to load ../sandbox/apparmor first. Other hosts ignore this.
      - apparmor=jangate
      # The kernel gives a sandbox its own /proc only if no part of the container's is covered.
      - systempaths=unconfined
    environment:
      JANGATE_PROFILES__DEFAULT__SANDBOX: bubblewrap
