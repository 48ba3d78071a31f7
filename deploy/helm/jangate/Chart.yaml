apiVersion: v2
name: jangate
description: A gateway for AI agents
type: application
version: 0.1.0
appVersion: "0.1.0"
# The preStop sleep action is on by default from 1.30.
kubeVersion: ">=1.30.0-0"
