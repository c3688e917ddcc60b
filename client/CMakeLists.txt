add_library(shoal_client STATIC batch_client.cc client.cc)
target_link_libraries(shoal_client PUBLIC shoal_proto)
