#include "agent/render/text/tree_report.h"

#include "agent/profile/analysis/call_tree.h"
#include "agent/render/text/count_columns.h"
#include "agent/render/text/numbers.h"
#include "agent/render/text/short_names.h"

namespace pmuagent {
namespace {

// A branch is shown if it has this share of the tree's value.
constexpr double kLeastShareOfABranch = 0.02;

class TreeTable {
 public:
  TreeTable(const Profile& profile, const View& view, const Columns& total,
            CountColumns::Layout layout)
      : view_(view), columns_(profile, view, total, layout), table_(columns_.NewTable()) {}

  std::string Render(const CallTree& tree, const char* heading) && {
    table_.AddColumn(heading, Table::kLeft);
    std::vector<Row> waiting = {{0, "", ""}};
    while (!waiting.empty()) {
      const Row row = std::move(waiting.back());
      waiting.pop_back();
      const CallTree::Node& node = tree.nodes[row.node];
      table_.AddRow(columns_.CellsOf(node.self, node.with_callees, {row.lines + node.name}));
      QueueChildren(tree, row, waiting);
    }
    const std::string note =
        has_hidden_any_
            ? absl::StrCat("Branches below ", 100 * kLeastShareOfABranch, "% of this tree's ",
                           view_.value.name, " are left out; --rows 0 shows all.\n")
            : "";
    return "\n" + table_.Render(view_.width) + WrapLines(note + columns_.Footnotes(), view_.width);
  }

 private:
  struct Row {
    uint32_t node;
    std::string lines;
    std::string lines_below;
  };

  // An only child stays in its parent's column, so that a deep stack does not leave the screen.
  void QueueChildren(const CallTree& tree, const Row& row, std::vector<Row>& waiting) {
    constexpr size_t kMostBytesOfLines = 400;
    std::vector<uint32_t> children = tree.nodes[row.node].children;
    has_hidden_any_ |=
        0 < std::erase_if(children, [&](uint32_t child) {
          return view_.rows != 0 &&
                 Share(tree.nodes[child].with_callees.ValueOf(view_.value.ids),
                       tree.nodes[0].with_callees.ValueOf(view_.value.ids)) < kLeastShareOfABranch;
        });
    for (auto child = children.rbegin(); child != children.rend(); ++child) {
      const bool is_last = child == children.rbegin();
      const std::string& lines = row.lines_below;
      if (children.size() == 1 || lines.size() > kMostBytesOfLines) {
        waiting.push_back({*child, lines, lines});
      } else {
        waiting.push_back(
            {*child, lines + (is_last ? "└ " : "├ "), lines + (is_last ? "  " : "│ ")});
      }
    }
  }

  const View& view_;
  CountColumns columns_;
  Table table_;
  bool has_hidden_any_ = false;
};

}  // namespace

std::string FormatTree(const Profile& profile, const View& view) {
  const CallTree tree = BuildCallTree(profile, view);
  if (tree.nodes[0].with_callees.empty()) return "\nNo samples.\n";
  return TreeTable(profile, view, tree.nodes[0].with_callees, CountColumns::kCalleesFirst)
      .Render(tree, "calls those below");
}

absl::StatusOr<std::string> FormatCallers(const Profile& profile, const View& view) {
  ASSIGN_OR_RETURN(const CallersAndCallees found,
                   FindCallersAndCallees(profile, view, view.callers_of));
  return TreeTable(profile, view, found.total, CountColumns::kOnlyCallees)
             .Render(found.callers, "is called by those below") +
         TreeTable(profile, view, found.total, CountColumns::kCalleesFirst)
             .Render(found.callees, "calls those below");
}

}  // namespace pmuagent
