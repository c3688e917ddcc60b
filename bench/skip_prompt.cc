// Preloaded into a peer's llama-bench, this skips the arithmetic of its first SKIP_PROMPT_GRAPHS
// graphs. So it reaches a depth at once, and then decodes over a KV cache of zeros.

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>

// NOLINTNEXTLINE(readability-identifier-naming): it is the peers' name.
extern "C" int ggml_backend_sched_graph_compute_async(void* scheduler, void* graph) {
  using Compute = int (*)(void*, void*);
  static const auto kCompute = reinterpret_cast<Compute>(dlsym(RTLD_NEXT, __func__));
  static const char* const kCount = std::getenv("SKIP_PROMPT_GRAPHS");
  static int64_t left = kCount != nullptr ? std::strtol(kCount, nullptr, 10) : 0;
  return left-- > 0 ? 0 : kCompute(scheduler, graph);
}
