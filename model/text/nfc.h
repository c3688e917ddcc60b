#ifndef SHOAL_MODEL_TEXT_NFC_H_
#define SHOAL_MODEL_TEXT_NFC_H_

#include "model/text/traced_text.h"

namespace shoal {

// Unicode's Normalization Form C, in O(n log n). Malformed bytes are kept. Whatever is made from
// any of the caller's bytes is the caller's.
TracedText NormalizeNfc(const TracedText& text);

}  // namespace shoal

#endif  // SHOAL_MODEL_TEXT_NFC_H_
