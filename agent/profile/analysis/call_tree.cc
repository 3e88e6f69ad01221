#include "agent/profile/analysis/call_tree.h"

#include <set>

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include "agent/profile/analysis/call_paths.h"
#include "agent/profile/model/names.h"

namespace pmuagent {
namespace {

class TreeBuilder {
 public:
  TreeBuilder(const std::vector<std::string>& names, std::string root) : names_(names) {
    tree_.nodes.push_back({std::move(root)});
  }

  // Returns the path's last node.
  CallTree::Node& Add(const auto& first, const auto& last, const Columns& weights) {
    uint32_t node = 0;
    tree_.nodes[0].with_callees.Add(weights);
    for (auto name = first; name != last; ++name) {
      const auto [child, is_new] = children_.try_emplace({node, *name}, tree_.nodes.size());
      if (is_new) {
        tree_.nodes[node].children.push_back(child->second);
        tree_.nodes.push_back({names_[*name]});
      }
      node = child->second;
      tree_.nodes[node].with_callees.Add(weights);
    }
    return tree_.nodes[node];
  }

  CallTree Finish(const ValueChoice& value) && {
    for (CallTree::Node& node : tree_.nodes) {
      std::ranges::stable_sort(node.children, std::greater<>(), [&](uint32_t child) {
        return tree_.nodes[child].with_callees.ValueOf(value.ids);
      });
    }
    return std::move(tree_);
  }

 private:
  const std::vector<std::string>& names_;
  CallTree tree_;
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, uint32_t> children_;  // By parent and name.
};

// A foreign file may have a function's parameters or its file in its name.
bool IsShortFor(StringView typed, const Call& call) {
  if (!absl::StartsWith(FoldedName(call.function), typed)) return false;
  const std::string plain = FoldedName(WithoutCloneSuffix(call));
  StringView rest = plain;
  return absl::ConsumePrefix(&rest, typed) &&
         (rest.empty() || absl::StartsWith(rest, "(") || absl::StartsWith(rest, " ("));
}

std::set<std::string> FramesMeantBy(const std::string& typed, const Profile& profile) {
  std::set<std::string> frames{typed};
  for (const Location& location : profile.locations) {
    for (const Call& call : location.calls) {
      const bool is_outermost = &call == &location.calls.front();
      const std::string name =
          FoldedName(is_outermost ? FunctionName(profile, location) : NameOf(call));
      if (name == typed || IsShortFor(typed, call))
        frames.insert(absl::StrCat(name, is_outermost && location.in_kernel ? kKernelSuffix : ""));
    }
  }
  return frames;
}

}  // namespace

CallTree BuildCallTree(const Profile& profile, const View& view) {
  const CallPaths paths = FindCallPaths(profile, nullptr, view.sort, view.inlined_calls);
  TreeBuilder tree(paths.names, "all");
  for (const auto& [path, weights] : paths.paths)
    tree.Add(path.begin(), path.end(), weights.now).self.Add(weights.now);
  return std::move(tree).Finish(view.value);
}

absl::StatusOr<CallersAndCallees> FindCallersAndCallees(const Profile& profile, const View& view,
                                                        const std::string& function) {
  const CallPaths paths = FindCallPaths(profile, nullptr, {}, view.inlined_calls);
  const std::set<std::string> meant = FramesMeantBy(function, profile);
  std::vector<bool> is_wanted;
  std::vector<StringView> wanted;
  for (const std::string& name : paths.names) {
    is_wanted.push_back(meant.contains(name));
    if (is_wanted.back()) wanted.emplace_back(name);
  }
  const std::string root = wanted.size() == 1
                               ? std::string(wanted.front())
                               : absl::StrCat(function, " (", wanted.size(), " of that name)");
  TreeBuilder callers(paths.names, root);
  TreeBuilder callees(paths.names, root);
  Columns total;
  const auto is_it = [&](uint32_t name) { return is_wanted[name]; };
  for (const auto& [path, weights] : paths.paths) {
    total.Add(weights.now);
    const auto outermost = std::ranges::find_if(path, is_it);
    if (outermost == path.end()) continue;
    callers.Add(std::reverse_iterator(outermost), path.rend(), weights.now);
    callees.Add(std::find_if(path.rbegin(), path.rend(), is_it).base(), path.end(), weights.now)
        .self.Add(weights.now);
  }
  CallersAndCallees found{std::move(callers).Finish(view.value),
                          std::move(callees).Finish(view.value), total};
  if (found.callees.nodes[0].with_callees.empty()) return NoSuchFunction(profile, function);
  return found;
}

}  // namespace pmuagent
