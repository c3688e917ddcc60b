# Fails if a kernel set's OBJECTS define a symbol outside its namespace SET, or have code that runs
# at start-up: either could make a CPU execute instructions that it lacks.
execute_process(COMMAND ${NM} --defined-only ${OBJECTS} OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TWi] [^\n]*|_GLOBAL__sub_I[^\n]*" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "found no functions in ${OBJECTS}")
endif()
string(LENGTH ${SET} length)
list(FILTER functions EXCLUDE REGEX "5shoal3cpu${length}${SET}")
if(functions)
  message(FATAL_ERROR "the ${SET} kernels leak code: ${functions}")
endif()
