#ifndef SHOAL_COORDINATOR_OPENAI_ROUTES_H_
#define SHOAL_COORDINATOR_OPENAI_ROUTES_H_

#include "coordinator/api/request_path.h"
#include "coordinator/http/router.h"

namespace shoal::openai {

// Adds chat, completions, models, /tokenize and /detokenize, and gives the router's own refusals
// OpenAI's error shape.
void AddRoutes(RequestPath& path, HttpRouter& router);

}  // namespace shoal::openai

#endif  // SHOAL_COORDINATOR_OPENAI_ROUTES_H_
