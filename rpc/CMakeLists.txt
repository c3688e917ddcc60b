add_library(shoal_rpc STATIC
  acceptor.cc
  access.cc
  api_keys.cc
  grpc_security.cc
  grpc_server.cc
  pem.cc
  secrets.cc
  socket_stream.cc
  tls.cc
  tls_diagnosis.cc
  token_identity.cc
  transport.cc)
target_link_libraries(shoal_rpc PUBLIC shoal_services PRIVATE OpenSSL::SSL)
