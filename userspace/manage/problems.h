#pragma once

#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace edgelimit {

// Failures that `status` shows until they are put right, one for each topic. For one thread.
class Problems {
 public:
  using Log = std::function<void(const std::string& text)>;

  explicit Problems(Log log) : log_(std::move(log)) {}

  // Empty text clears the topic.
  void set(const std::string& topic, std::string text) {
    if (text.empty()) {
      clear(topic);
    } else {
      texts_[topic] = std::move(text);
    }
  }
  void clear(const std::string& topic) { texts_.erase(topic); }
  bool has(const std::string& topic) const { return texts_.contains(topic); }

  // For work that nobody is waiting on. A failure is logged once, and shown until work on the same
  // topic succeeds.
  void attempt(const std::string& topic, const std::function<void()>& work) {
    try {
      work();
      clear(topic);
    } catch (const std::runtime_error& error) {
      if (std::exchange(texts_[topic], error.what()) != error.what()) log_(error.what());
    }
  }

  std::vector<std::string> all() const {
    std::vector<std::string> texts;
    texts.reserve(texts_.size());
    for (const auto& [topic, text] : texts_) texts.push_back(text);
    return texts;
  }

 private:
  Log log_;
  std::map<std::string, std::string> texts_;
};

}  // namespace edgelimit
