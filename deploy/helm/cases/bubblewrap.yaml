# A shell and a whole command under bubblewrap, with large files behind an ingress.
image: {tag: shell}
sandbox: {kind: bubblewrap}
ingress: {enabled: true, host: agent.example.com}
config:
  limits:
    max_file: 0.5GB
  profiles:
    default: {builtins: true, files: true, network: [pypi.org]}
    trusted: {builtins: true, sandbox: none, scope: staff}
    whole: {command: [cat], builtins: true, models: ["*"], scope: whole}
