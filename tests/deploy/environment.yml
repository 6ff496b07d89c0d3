# What tests/deploy/run needs besides the build environment.
name: neutron-forge-deploy
channels: [conda-forge, nodefaults]
dependencies:
  - buildah=1.43.0
  - cmake=4.4.4
  - docker-compose=5.5.1
  - etcd=3.4.16
  - grpcurl=1.9.3
  - kubernetes-client=1.34.3
  - kubernetes-helm=4.2.0
  - kubernetes-server=1.34.3
  - make=4.4.1
  - netavark=1.17.2
  - prometheus=2.34.0
