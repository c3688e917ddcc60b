#ifndef SHOAL_COMMON_ENVIRONMENT_H_
#define SHOAL_COMMON_ENVIRONMENT_H_

#include <string>

namespace shoal {

// Empty if the variable is not set.
std::string EnvironmentValue(const char* name);

// As EnvironmentValue, but a leading `~` is the home folder.
std::string EnvironmentPath(const char* name, const std::string& fallback);

}  // namespace shoal

#endif  // SHOAL_COMMON_ENVIRONMENT_H_
