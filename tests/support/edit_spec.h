#ifndef SHOAL_TESTS_SUPPORT_EDIT_SPEC_H_
#define SHOAL_TESTS_SUPPORT_EDIT_SPEC_H_

#include <memory>

#include "model/model_spec.h"

namespace shoal {

// Makes each module of this kind again, from its spec as `edit` changes it. Counts them.
template <typename Kind, typename Edit>
int EditModules(ModelSpec& spec, const Edit& edit) {
  int count = 0;
  const auto remake = [&](auto& module) {
    if constexpr (std::is_base_of_v<std::remove_cvref_t<decltype(*module)>, Kind>) {
      const auto* found = dynamic_cast<const Kind*>(module.get());
      if (found == nullptr) return;
      auto edited = found->spec();
      edit(edited);
      module = std::make_shared<Kind>(std::move(edited));
      ++count;
    }
  };
  for (LayerSpec& layer : spec.layers) {
    remake(layer.mixer);
    remake(layer.ffn);
    remake(layer.mixer_connection);
    remake(layer.ffn_connection);
    remake(layer.before);
    remake(layer.after);
  }
  return count;
}

}  // namespace shoal

#endif  // SHOAL_TESTS_SUPPORT_EDIT_SPEC_H_
