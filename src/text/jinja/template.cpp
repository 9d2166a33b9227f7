#include "text/jinja/template.h"

#include "base/error.h"
#include "base/types.h"
#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace moat::jinja {
namespace {

using Kind = Node::Kind;

// The top level, each pass of a loop and each call of a macro has one.
struct Scope {
  const Scope* outer = nullptr;
  std::map<std::string_view, Value> variables;

  Value find(std::string_view name) const {
    const auto found = variables.find(name);
    if (found != variables.end()) return found->second;
    return outer == nullptr ? Value() : outer->find(name);
  }
};

class Interpreter {
 public:
  explicit Interpreter(const Dict& variables) : budget_(variables) {
    // Templates ask whether it is defined.
    top_.variables["strftime_now"] = Value::boolean(true);
    for (const auto& [name, value] : variables.members()) top_.variables[name.bytes()] = value;
  }

  SourcedText render(const Node& root) {
    try {
      TextBuilder out(budget_);
      execute(root, top_, out);
      return out.take_text();
    } catch (const InputError& error) {
      throw InputError("line {}: {}", line_, error.what());
    }
  }

 private:
  enum class Flow { kNext, kBreak, kContinue };

  // Pays for one node, and bounds the stack when macros recurse.
  class Visit {
   public:
    Visit(Interpreter& interpreter, const Node& node) : depth_(interpreter.depth_) {
      constexpr int kMaxDepth = 400;
      constexpr size_t kNameBytesPerStep = 64;
      interpreter.line_ = node.line;
      interpreter.budget_.spend_steps(1 + node.name.size() / kNameBytesPerStep);
      require(depth_ < kMaxDepth, "macros are nested too deeply");
      ++depth_;
    }
    Visit(const Visit&) = delete;
    Visit& operator=(const Visit&) = delete;
    ~Visit() { --depth_; }

   private:
    int& depth_;
  };

  Flow execute(const Node& node, Scope& scope, TextBuilder& out) {
    const Visit visit(*this, node);
    const std::vector<Node>& children = node.children;
    switch (node.kind) {
      case Kind::kBlock:
        for (const Node& child : children) {
          if (const Flow flow = execute(child, scope, out); flow != Flow::kNext) return flow;
        }
        break;
      case Kind::kIf:
        for (size_t i = 0; i < children.size(); i += 2) {
          if (evaluate(children[i], scope).is_true()) return execute(children[i + 1], scope, out);
        }
        break;
      case Kind::kFor:
        return execute_loop(node, scope, out);
      case Kind::kSet:
        assign(children[0], evaluate(children[1], scope), scope);
        break;
      case Kind::kMacro:
        scope.variables[node.name] = Value::macro(node);
        break;
      case Kind::kOutput:
        print(evaluate(children[0], scope), out);
        break;
      default:
        return node.kind == Kind::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kNext;
  }

  Flow execute_loop(const Node& node, const Scope& outer, TextBuilder& out) {
    const Value items = items_to_visit(node, outer);
    if (items.list().empty()) {
      Scope scope{&outer};
      return execute(node.children[4], scope, out);
    }
    for (int64_t i = 0; i < std::ssize(items.list()); ++i) {
      Scope scope{&outer, {{"loop", Value::loop(items, i)}}};
      assign(node.children[0], items.list()[i], scope);
      if (execute(node.children[3], scope, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  Value items_to_visit(const Node& loop, const Scope& outer) {
    Value all = items_of(evaluate(loop.children[1], outer), budget_);
    if (loop.children[2].literal.is_true()) return all;
    List kept;
    for (const Value& item : all.list()) {
      Scope scope{&outer};
      assign(loop.children[0], item, scope);
      if (evaluate(loop.children[2], scope).is_true()) kept.push_back(item);
    }
    return Value(std::move(kept));
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    const Visit visit(*this, target);
    const std::vector<Node>& parts = target.children;
    if (target.kind == Kind::kName) {
      scope.variables[target.name] = value;
    } else if (target.kind == Kind::kItem) {
      budget_.spend_bytes(parts[1].literal.text().size());
      evaluate(parts[0], scope).assign(parts[1].literal, value);
    } else {
      const Value items = items_of(value, budget_);
      require(items.list().size() == parts.size(), "{} values cannot fill {} names", items.list().size(), parts.size());
      for (size_t i = 0; i < parts.size(); ++i) assign(parts[i], items.list()[i], scope);
    }
  }

  Value evaluate(const Node& node, const Scope& scope) {
    const Visit visit(*this, node);
    const auto child = [&](size_t index) { return evaluate(node.children[index], scope); };
    switch (node.kind) {
      case Kind::kLiteral:
        return node.literal;
      case Kind::kName:
        return scope.find(node.name);
      case Kind::kNot:
        return Value::boolean(!child(0).is_true());
      case Kind::kAnd:
      case Kind::kOr: {
        Value left = child(0);
        return left.is_true() == (node.kind == Kind::kOr) ? left : child(1);
      }
      case Kind::kCondition:
        return child(child(0).is_true() ? 1 : 2);
      case Kind::kBlock:
        return capture(node, Scope{&scope});
      default:
        return apply(node, evaluate_children(node, scope), scope);
    }
  }

  Arguments evaluate_children(const Node& node, const Scope& scope) {
    Arguments values;
    for (const Node& child : node.children) {
      if (child.kind == Kind::kKeyword) {
        budget_.spend_bytes(child.name.size());
        values.named.set(child.name, evaluate(child.children[0], scope));
      } else {
        values.positional.push_back(evaluate(child, scope));
      }
    }
    line_ = node.line;
    return values;
  }

  // The nodes that need all their children's values.
  Value apply(const Node& node, Arguments arguments, const Scope& scope) {
    List& values = arguments.positional;
    switch (node.kind) {
      case Kind::kList:
        budget_.spend_items(values.size());
        return Value(std::move(values));
      case Kind::kDict:
        return make_dict(values);
      case Kind::kItem:
        return item_of(values[0], values[1], budget_);
      case Kind::kSlice:
        return slice_of(values[0], values[1], values[2], values[3], budget_);
      case Kind::kBinary:
        return apply_operator(node.name, values[0], values[1], budget_);
      case Kind::kCall: {
        const Value callee = scope.find(node.name);
        return callee.is(Value::Kind::kMacro) ? call_macro(callee.macro(), arguments)
                                              : call_function(node.name, arguments, budget_);
      }
      default: {
        const Value subject = values.front();
        values.erase(values.begin());
        if (node.kind == Kind::kTest) return Value::boolean(apply_test(node.name, subject, arguments, budget_));
        return (node.kind == Kind::kFilter ? apply_filter : call_method)(node.name, subject, arguments, budget_);
      }
    }
  }

  Value make_dict(const List& keys_and_values) {
    budget_.spend_items(keys_and_values.size());
    Dict members;
    for (size_t i = 0; i < keys_and_values.size(); i += 2) {
      budget_.spend_bytes(keys_and_values[i].text().size());
      members.set(keys_and_values[i], keys_and_values[i + 1]);
    }
    return Value(std::move(members));
  }

  Value call_macro(const Node& macro, const Arguments& arguments) {
    const std::span parameters = std::span(macro.children).first(macro.children.size() - 1);
    budget_.spend_steps(parameters.size() * (1 + arguments.named.members().size()));
    std::vector<std::string_view> names;
    for (const Node& parameter : parameters) names.emplace_back(parameter.name);
    const List values = arguments.bind(names);
    Scope scope{&top_};
    for (size_t i = 0; i < names.size(); ++i) {
      const bool is_given = i < arguments.positional.size() || arguments.named.find(names[i]) != nullptr;
      scope.variables[names[i]] = is_given ? values[i] : evaluate(parameters[i].children[0], scope);
    }
    return capture(macro.children.back(), std::move(scope));
  }

  Value capture(const Node& block, Scope scope) {
    TextBuilder out(budget_);
    execute(block, scope, out);
    return out.take();
  }

  Budget budget_;
  Scope top_;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace

Template::Template(std::string_view source) {
  constexpr size_t kMaxBytes = kMiB;
  require(source.size() <= kMaxBytes, "it is longer than {} bytes", kMaxBytes);
  root_ = parse(tokenize(source));
  list_variables(root_);
}

void Template::list_variables(const Node& node) {
  if (node.kind == Kind::kName) variables_.insert(node.name);
  for (const Node& child : node.children) list_variables(child);
}

SourcedText Template::render(const Dict& variables) const { return Interpreter(variables).render(root_); }

}  // namespace moat::jinja
