#pragma once

#include <new>

namespace edgelimit {

// Runs `work`. False if an allocation failed, in which case it was cut short at that point.
template <class Work>
bool unless_out_of_memory(const Work& work) {
  try {
    work();
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }
}

}  // namespace edgelimit
