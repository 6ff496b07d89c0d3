version: v2
lint:
  use: [STANDARD]
  # Its names are gRPC's.
  ignore: [grpc]
  # WatchJob replies as CompileStream does, so that a client reads both with the same code.
  ignore_only:
    RPC_REQUEST_RESPONSE_UNIQUE: [neutron/v1/compile_service.proto]
    RPC_RESPONSE_STANDARD_NAME: [neutron/v1/compile_service.proto]
