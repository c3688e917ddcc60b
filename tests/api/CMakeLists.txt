shoal_add_test(api_test
  SOURCES chat_prompt_test.cc http_server_test.cc model_defaults_test.cc
          output_parser_test.cc output_text_test.cc reply_test.cc request_check_test.cc
          grammar_test.cc socket_stream_test.cc tool_formats_test.cc
  LIBRARIES shoal_coordinator nlohmann_json::nlohmann_json)

# Each file of tests for the official OpenAI client is one case here.
file(GLOB modules CONFIGURE_DEPENDS test_*.py)
foreach(module ${modules})
  get_filename_component(name ${module} NAME_WE)
  add_test(NAME api.${name} COMMAND ${PROJECT_SOURCE_DIR}/scripts/pytest ${module}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(api.${name} PROPERTIES
                       TIMEOUT 900 ENVIRONMENT
    "SHOAL_BINARY=$<TARGET_FILE:shoal>;WRITE_MOE_MODEL=$<TARGET_FILE:write_moe_model>")
endforeach()
