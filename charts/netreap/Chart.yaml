apiVersion: v2
name: netreap
description: The leader's work and the policies of a Nomad and Cilium cluster, run from Kubernetes
type: application
version: 0.1.0
kubeVersion: ">=1.25.0-0"
keywords: [cilium, nomad, network-policy]
