#include "acl/library.h"

#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <utility>

namespace jax_cann {
namespace {

struct Loader {
  std::mutex mutex;
  Installation installation;
  std::atomic<const Api*> api{nullptr};
};

// Never destroyed, and no library is closed: XLA's threads can outlive static destructors.
Loader& TheLoader() {
  static auto* loader = new Loader;
  return *loader;
}

void* Open(const std::string& path) {
  if (void* library = dlopen(path.c_str(), RTLD_LAZY)) return library;
  throw Error("cannot load " + path + ": " + dlerror() +
              ". Source CANN's set_env.sh before starting Python.");
}

void* Require(void* library, const std::string& path, const char* name) {
  if (void* symbol = dlsym(library, name)) return symbol;
  throw Error(path + " has no symbol " + name + ". Install a newer CANN release.");
}

Api Load(const Installation& files) {
  if (!files.problem.empty()) throw Error(files.problem);
  void* runtime = Open(files.runtime);
  void* base = Open(files.base);
  Api api;
#define SET(name, symbol) api.name = reinterpret_cast<decltype(api.name)>(symbol);
#define RUNTIME(result, name, ...) SET(name, Require(runtime, files.runtime, #name))
#define OPTIONAL(result, name, ...) SET(name, dlsym(runtime, #name))
#define BASE(result, name, ...) SET(name, Require(base, files.base, #name))
  ACL_RUNTIME_FUNCTIONS(RUNTIME)
  ACL_OPTIONAL_FUNCTIONS(OPTIONAL)
  ACL_BASE_FUNCTIONS(BASE)
  return api;
}

std::string DescribeStatus(int code) {
#define X(constant, value) \
  if (code == constant) return #value " (" #constant ")";
  ACL_STATUS_CODES(X)
#undef X
  return std::to_string(code);
}

}  // namespace

void SetInstallation(Installation installation) {
  Loader& loader = TheLoader();
  std::lock_guard lock(loader.mutex);
  if (!loader.api) loader.installation = std::move(installation);
}

const Api& Cann() {
  Loader& loader = TheLoader();
  if (const Api* api = loader.api.load(std::memory_order_acquire)) return *api;
  std::lock_guard lock(loader.mutex);
  if (!loader.api) loader.api = new Api(Load(loader.installation));
  return *loader.api;
}

OperatorSymbols FindOperatorSymbols(const std::string& name) {
  Cann();  // From here on the installation is fixed.
  std::string searched;
  for (const std::string& path : TheLoader().installation.operators) {
    searched += "\n  " + path;
    void* library = dlopen(path.c_str(), RTLD_LAZY);
    if (!library) {
      searched += std::string(" (cannot be loaded: ") + dlerror() + ")";
      continue;
    }
    OperatorSymbols symbols{dlsym(library, (name + "GetWorkspaceSize").c_str()),
                            dlsym(library, name.c_str())};
    if (symbols.phase1 && symbols.phase2) return symbols;
  }
  if (searched.empty()) {
    throw Error("this CANN has no operator library (libopapi*.so), so no " + name +
                ". Install CANN's ops package for your chip.");
  }
  throw Error("no operator library has the symbol " + name + ". Searched:" + searched);
}

void ThrowStatus(int code, const std::string& call) {
  const char* message = Cann().aclGetRecentErrMsg();
  throw Error(call + " failed" + (code ? " with code " + DescribeStatus(code) : "") + ": " +
                  (message && *message ? message : "CANN gave no message"),
              code ? code : ACL_ERROR_RT_INTERNAL_ERROR);
}

}  // namespace jax_cann
