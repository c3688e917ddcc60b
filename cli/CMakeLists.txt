include(${PROJECT_SOURCE_DIR}/cmake/Version.cmake)
include(GNUInstallDirs)

pkg_check_modules(LIBEDIT REQUIRED IMPORTED_TARGET libedit)

add_library(shoal_cli OBJECT
  main.cc
  commands/batch.cc
  commands/bench.cc
  commands/chat.cc
  commands/completion.cc
  commands/coordinator.cc
  commands/doctor.cc
  commands/drain.cc
  commands/generate.cc
  commands/list.cc
  commands/plan.cc
  commands/pull.cc
  commands/rebalance.cc
  commands/run.cc
  commands/serve.cc
  commands/status.cc
  commands/tokenize.cc
  commands/unquarantine.cc
  commands/worker.cc
  completion/complete_word.cc
  flags/client_flags.cc
  flags/flag_variables.cc
  flags/flags.cc
  flags/log_flags.cc
  flags/plan_flags.cc
  flags/request_flags.cc
  flags/security_flags.cc
  process/devices.cc
  process/hosting.cc
  process/local_cluster.cc
  process/local_workers.cc
  process/probes.cc
  process/pulse.cc
  report/batch_report.cc
  report/json_output.cc
  report/plan_report.cc
  report/progress_bar.cc
  report/report.cc
  terminal/chat.cc
  terminal/chat_settings.cc
  terminal/conversation.cc
  terminal/input_history.cc
  terminal/keyboard.cc
  terminal/line_editor.cc
  terminal/reply_printer.cc
  terminal/standard_input.cc
  terminal/terminal_text.cc)
# Nothing here is hot, and its libraries are slow to optimize.
target_compile_options(shoal_cli PRIVATE -O1)
target_link_libraries(shoal_cli PUBLIC shoal_client shoal_coordinator shoal_planner shoal_version shoal_worker CLI11::CLI11
  PRIVATE shoal_batch OpenSSL::Crypto PkgConfig::LIBEDIT)

# Packages install the completion scripts, and `shoal completion` prints them.
foreach(shell bash fish zsh)
  file(READ completion/shoal.${shell} ${shell}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS completion/shoal.${shell})
endforeach()
configure_file(completion/scripts.h.in generated/completion_scripts.h @ONLY)
set_property(SOURCE commands/completion.cc APPEND
             PROPERTY INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/generated)
install(FILES completion/shoal.bash RENAME shoal COMPONENT program
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
install(FILES completion/shoal.fish COMPONENT program
        DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
install(FILES completion/shoal.zsh RENAME _shoal COMPONENT program
        DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/vendor-completions)

add_executable(shoal)
target_link_libraries(shoal PRIVATE shoal_cli)
set_target_properties(shoal PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
shoal_use_gpu(shoal real)
install(TARGETS shoal COMPONENT program)
