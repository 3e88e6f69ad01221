// The JSON type that every writer uses. It keeps keys in the order in which they were added.
#pragma once

#include <string>

#include <nlohmann/json.hpp>

namespace pmuagent {

using Json = nlohmann::ordered_json;

// An indent of -1 gives one line. Bytes that are not UTF-8 are replaced.
inline std::string Dump(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace pmuagent
