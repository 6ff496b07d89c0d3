apiVersion: 1
providers:
  - name: neutron-forge
    type: file
    options: {path: /etc/dashboards}
