apiVersion: v2
name: cgwarden
description: Accounts every container in eBPF, and resizes the pods that ask for it
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.30.0-0"
