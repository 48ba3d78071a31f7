# A shell in a pod with no special settings.
image: {tag: shell}
config:
  profiles:
    default: {builtins: true, files: true, network: [pypi.org]}
