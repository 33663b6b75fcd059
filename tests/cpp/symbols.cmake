# Fails if a kernel object defines a function outside its instruction set's namespace. The linker
# could then hand that copy to code that runs on an older CPU.
execute_process(COMMAND "${NM}" --defined-only --extern-only ${OBJECTS}
  OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]+" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "No functions found in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "N_(SSE4|AVX2|AVX3|NEON)|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "Shared between instruction sets: ${functions}")
endif()
