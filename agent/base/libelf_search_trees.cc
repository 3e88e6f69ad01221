// The archives of elfutils 0.192, which Debian 13 has, call these functions and lack them
// (sourceware bug 32293). Each tree begins with the root that the C library's functions take.
#include <elfutils/version.h>

#if defined(PMUAGENT_STATIC) && _ELFUTILS_VERSION == 192

#include <search.h>

#include <utility>

extern "C" {

[[gnu::weak]] void eu_search_tree_init(void** root) { *root = nullptr; }

[[gnu::weak]] void eu_search_tree_fini(void** root, __free_fn_t free_key) {
  tdestroy(std::exchange(*root, nullptr), free_key);
}

[[gnu::weak]] void* eu_tsearch(const void* key, void** root, __compar_fn_t compare) {
  return tsearch(key, root, compare);
}

[[gnu::weak]] void* eu_tfind(const void* key, void** root, __compar_fn_t compare) {
  return tfind(key, root, compare);
}

}  // extern "C"

#endif
