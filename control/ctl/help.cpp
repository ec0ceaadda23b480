#include "control/ctl/help.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "config/settings.h"

namespace edgelimit::ctl {
namespace {

std::vector<Option> options_of(const Command& command) {
  std::vector<Option> options;
  options.reserve(command.options.size());
  for (const std::string_view name : command.options)
    options.push_back(*std::ranges::find(command_options(), name, &Option::name));
  return options;
}

std::string synopsis(const Option& option) {
  return std::string(
      trim(fmt::format("{}--{} {}", option.letter != 0 ? fmt::format("-{}, ", option.letter) : "",
                       option.name, option.value)));
}

std::string synopsis(const Command& command) {
  return std::string(trim(fmt::format("{} {}", command.name, command.arguments)));
}

std::string wrapped(std::string_view text, std::size_t indent) {
  constexpr std::size_t width = 80;
  std::string out;
  for (std::size_t column = indent; !text.empty();) {
    const std::string_view word = take_until(text, ' ');
    if (!out.empty()) {
      const bool fits = column + word.size() < width;
      out += fits ? " " : "\n" + std::string(indent, ' ');
      column = fits ? column + 1 : indent;
    }
    out += word;
    column += word.size();
  }
  return out;
}

std::string entry(std::string_view name, std::string_view text) {
  return fmt::format("  {:<26} {}\n", name, wrapped(text, 29));
}

std::string option_lines(std::span<const Option> options) {
  std::string text;
  for (const Option& option : options) text += entry(synopsis(option), option.help);
  return text;
}

std::string roff(std::string_view text) {
  std::string out = "\\&";
  for (const char c : text) out += c == '-' ? "\\-" : std::string(1, c);
  return out;
}

std::string roff_options(std::span<const Option> options) {
  std::string text;
  for (const Option& option : options)
    text += fmt::format(".TP\n\\fB{}\\fR\n{}\n", roff(synopsis(option)), roff(option.help));
  return text;
}

}  // namespace

std::string help_text(std::string_view words) {
  std::string text;
  for (const Command& command : all_commands()) {
    if (words.empty() ||
        (command.name != words && !command.name.starts_with(std::string(words) + ' ')))
      continue;
    text += fmt::format("{}Usage: edgelimitctl {}{}\n\n  {}\n", text.empty() ? "" : "\n",
                        synopsis(command), command.options.empty() ? "" : " [OPTIONS]",
                        wrapped(command.summary, 2));
    if (!command.details.empty()) text += fmt::format("\n  {}\n", wrapped(command.details, 2));
    if (!command.options.empty()) text += "\nOptions:\n" + option_lines(options_of(command));
    text += fmt::format("\nExamples:\n  edgelimitctl {}\n",
                        fmt::join(command.examples, "\n  edgelimitctl "));
  }
  if (!text.empty()) return text;
  text = "Usage: edgelimitctl [--control ADDR] [--json] COMMAND\n\nCommands:\n";
  for (const Command& command : all_commands()) text += entry(synopsis(command), command.summary);
  return text + "\nOptions:\n" + option_lines(global_options()) +
         "\nExit status: 0 done, 1 failed, 2 wrong usage.\n\"edgelimitctl COMMAND --help\" gives "
         "its options and examples.\n";
}

std::string manual_page() {
  std::string page = ".TH EDGELIMITCTL 1 \"\" \"edgelimit " EDGELIMIT_VERSION
                     "\"\n.SH NAME\n"
                     "edgelimitctl \\- manage the edgelimit rate limiter\n.SH SYNOPSIS\n"
                     "\\fBedgelimitctl\\fR [\\fIOPTIONS\\fR] \\fICOMMAND\\fR\n.SH OPTIONS\n" +
                     roff_options(global_options()) + ".SH COMMANDS\n";
  for (const Command& command : all_commands()) {
    page += fmt::format(".SS \"{}\"\n{}. {}\n{}.PP\n.EX\n", roff(synopsis(command)),
                        roff(command.summary), roff(command.details),
                        roff_options(options_of(command)));
    for (const std::string_view example : command.examples)
      page += fmt::format("edgelimitctl {}\n", roff(example));
    page += ".EE\n";
  }
  return page +
         ".SH EXIT STATUS\n0 done, 1 failed, 2 wrong usage.\n.SH SEE ALSO\n\\fBedgelimitd\\fR(8)\n";
}

std::string bash_completion() {
  std::map<std::string, std::set<std::string>> next;
  std::string with_values;
  for (const std::span<const Option> options : {global_options(), command_options()}) {
    for (const Option& option : options) {
      if (!option.value.empty()) with_values += fmt::format("--{}|", option.name);
    }
  }
  for (const Option& option : global_options()) next[""].insert(fmt::format("--{}", option.name));
  for (const Command& command : all_commands()) {
    std::string_view verb = command.name;
    const std::string noun(take_until(verb, ' '));
    next[""].insert(noun);
    if (!verb.empty()) next[noun].emplace(verb);
    for (const std::string_view option : command.options)
      next[std::string(command.name)].insert(fmt::format("--{}", option));
  }
  for (const Setting& setting : all_settings()) {
    next["get"].emplace(setting.name);
    if (setting.changes != Setting::Changes::at_run_time) continue;
    next["set"].emplace(setting.name);
    next["unset"].emplace(setting.name);
  }
  std::string cases;
  // Backwards, so that "deny add" is tried before "deny".
  for (auto at = next.rbegin(); at != next.rend(); ++at) {
    cases +=
        fmt::format("    \"{}\"{}) choices=\"{}\" ;;\n", at->first.empty() ? "" : at->first + ' ',
                    at->first.empty() ? "" : "*", fmt::join(at->second, " "));
  }
  return fmt::format(R"bash(# shellcheck shell=bash
_edgelimitctl() {{
  local words="" choices="" i
  for ((i = 1; i < COMP_CWORD; i++)); do
    case ${{COMP_WORDS[i]}} in
      {}-X|-H|-d) ((++i == COMP_CWORD)) && return ;;
      -*) ;;
      *) words+="${{COMP_WORDS[i]}} " ;;
    esac
  done
  case $words in
{}  esac
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "${{COMP_WORDS[COMP_CWORD]}}")
}}
complete -o default -F _edgelimitctl edgelimitctl
)bash",
                     with_values, cases);
}

}  // namespace edgelimit::ctl
