// Runs the given program if this CPU has the instruction set in KEYROW_ISA, else exits with 77.
#include <unistd.h>

#include <cstdio>
#include <stdexcept>

#include "keyrow/runtime.h"

int main(int, char** argv) {
  try {
    keyrow::instruction_set();
  } catch (const std::runtime_error& error) {
    std::puts(error.what());
    return 77;
  }
  execv(argv[1], argv + 1);
  std::perror(argv[1]);
  return 1;
}
