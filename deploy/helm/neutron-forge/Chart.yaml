apiVersion: v2
name: neutron-forge
description: A compile service for NXP's eIQ Neutron NPU
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
