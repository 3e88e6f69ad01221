#include "agent/target/symbols/demangle.h"

#include <array>
#include <csetjmp>
#include <cstring>

#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

namespace pmuagent {
namespace {

struct Output {
  std::array<char, 8192> text;
  size_t size = 0;
  std::jmp_buf too_long;
};

// Back references let a short name expand without bound, and the demanglers have no way to stop.
void Append(const char* piece, size_t size, void* context) {
  auto& output = *static_cast<Output*>(context);
  if (size > output.text.size() - output.size) std::longjmp(output.too_long, 1);
  if (size > 0) std::memcpy(output.text.data() + output.size, piece, size);
  output.size += size;
}

bool Try(decltype(&rust_demangle_callback) demangler, const char* symbol, Output& output) {
  output.size = 0;
  if (setjmp(output.too_long) != 0) return false;
  return demangler(symbol, DMGL_NO_OPTS, Append, &output) != 0;
}

}  // namespace

std::string Demangle(const std::string& symbol) {
  Output output;
  // Rust comes first, because its older mangling is valid C++ too.
  if (Try(rust_demangle_callback, symbol.c_str(), output) ||
      Try(cplus_demangle_v3_callback, symbol.c_str(), output)) {
    return {output.text.data(), output.size};
  }
  return symbol;
}

}  // namespace pmuagent
