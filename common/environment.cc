#include "common/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "absl/strings/match.h"

namespace shoal {
namespace {

std::string HomeFolder() {
  if (std::string home = EnvironmentValue("HOME"); !home.empty()) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> strings;
  getpwuid_r(getuid(), &entry, strings.data(), strings.size(), &found);
  return found != nullptr ? found->pw_dir : "";
}

}  // namespace

std::string EnvironmentValue(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string EnvironmentPath(const char* name, const std::string& fallback) {
  std::string path = EnvironmentValue(name);
  if (path.empty()) path = fallback;
  return path == "~" || absl::StartsWith(path, "~/") ? HomeFolder() + path.substr(1) : path;
}

}  // namespace shoal
