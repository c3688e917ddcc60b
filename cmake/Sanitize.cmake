# A build with the sanitizers of SHOAL_SANITIZE. scripts/sanitize runs its tests.

# Warnings are the release build's job: instrumented code draws false ones.
set(shoal_sanitize_flags -fsanitize=${SHOAL_SANITIZE} -fno-sanitize-recover=all -g1 -w)
add_link_options(-fsanitize=${SHOAL_SANITIZE})

# Instrumenting the unrolled loops takes minutes. The tests check their bounds with guard pages.
set(shoal_uninstrumented "/cpu/simd/.*_panels")
if(SHOAL_SANITIZE MATCHES thread)
  # Arithmetic that starts no thread and takes no lock, and would run ten times slower.
  set(shoal_uninstrumented "/kernels/(cpu/simd/(.*_panels|attention)|reference/|row_codec)")

  add_library(shoal_abseil_tsan SHARED tests/sanitizers/abseil_tsan.cc)
  target_compile_options(shoal_abseil_tsan PRIVATE -fno-sanitize=all -fno-optimize-sibling-calls)
  target_link_libraries(shoal_abseil_tsan PRIVATE absl::synchronization ${CMAKE_DL_LIBS})
  link_libraries($<BUILD_INTERFACE:shoal_abseil_tsan>)
  # Only an option comes before abseil on every link line.
  add_link_options($<TARGET_FILE:shoal_abseil_tsan>)

  # Beside the generated messages, so that it is found before the system's.
  configure_file(tests/sanitizers/map_field.h.in generated/google/protobuf/map_field.h COPYONLY)
else()
  list(APPEND shoal_sanitize_flags -D_GLIBCXX_ASSERTIONS)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Beside a shared ASan, UBSan ignores log_path.
    add_link_options("$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-static-libasan;-static-libubsan>")
  endif()
endif()
add_compile_options(${shoal_sanitize_flags})

# The names that a source file defines outside any class or function.
function(shoal_names_in file result)
  file(READ ${file} text)
  string(REGEX MATCHALL "\n[A-Za-z][^][\n(={;]*" lines "${text}")
  list(FILTER lines EXCLUDE REGEX "^\n(namespace|template|TEST|using [A-Za-z]+::)")
  list(TRANSFORM lines REPLACE "( final| : .*| +$)" "")
  list(TRANSFORM lines REPLACE ".*[ \n]" "")
  set(${result} ${lines} PARENT_SCOPE)
endfunction()

# What is not instrumented keeps the release build's flags, and so comes from ccache.
function(shoal_sanitize_kernel_set target)
  get_target_property(options ${target} COMPILE_OPTIONS)
  list(REMOVE_ITEM options ${shoal_sanitize_flags})
  set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${options}")
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources EXCLUDE REGEX "${shoal_uninstrumented}")
  set_property(SOURCE ${sources} TARGET_DIRECTORY ${target}
               PROPERTY COMPILE_OPTIONS ${shoal_sanitize_flags} -O1)
endfunction()

# Compiles a target's files several at a time, since most of the work is in the headers that they
# share. Each file joins the first unit that has room and has none of its names.
function(shoal_sanitize_target target)
  get_target_property(folder ${target} SOURCE_DIR)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source IN LISTS sources)
    get_filename_component(source ${source} ABSOLUTE BASE_DIR ${folder})
    set(properties ${source} DIRECTORY ${folder} PROPERTIES)
    if(source MATCHES "${shoal_uninstrumented}")
      set_source_files_properties(${properties} COMPILE_OPTIONS -fno-sanitize=all)
    elseif(source MATCHES "\\.pb\\.cc$")
      set_property(SOURCE ${source} DIRECTORY ${folder} PROPERTY COMPILE_OPTIONS)
      if(source MATCHES "\\.grpc\\.pb\\.cc$")
        set_source_files_properties(${properties} UNITY_GROUP services)
      endif()
    elseif(EXISTS ${source})
      shoal_names_in(${source} names)
      foreach(unit RANGE 99)
        set(fresh ${names})
        list(REMOVE_ITEM fresh "" ${names_${unit}})
        list(LENGTH files_${unit} size)
        if(size LESS 14 AND "${fresh}" STREQUAL "${names}")
          list(APPEND names_${unit} ${names})
          list(APPEND files_${unit} ${source})
          set_source_files_properties(${properties} UNITY_GROUP ${unit})
          break()
        endif()
      endforeach()
    endif()
  endforeach()
  if(sources)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
    target_compile_options(${target} PRIVATE $<IF:$<STREQUAL:${target},shoal_kernels>,-O1,-Og>)
  endif()
endfunction()

function(shoal_sanitize_folder folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    if(target MATCHES "^shoal_kernels_")
      shoal_sanitize_kernel_set(${target})
    else()
      shoal_sanitize_target(${target})
    endif()
  endforeach()
  get_directory_property(children DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(child IN LISTS children)
    shoal_sanitize_folder(${child})
  endforeach()
endfunction()
cmake_language(DEFER CALL shoal_sanitize_folder ${PROJECT_SOURCE_DIR})
