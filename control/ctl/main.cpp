#include <fmt/format.h>

#include <boost/program_options.hpp>
#include <iostream>

#include "base/text.h"
#include "config/values.h"
#include "control/ctl/help.h"

namespace {

namespace po = boost::program_options;
using namespace edgelimit;
using namespace edgelimit::ctl;

// So that "set KEY -5" is refused for its value, rather than taken for an option.
std::vector<po::option> negative_number(std::vector<std::string>& words) {
  if (words[0].size() < 2 || words[0][0] != '-' || !is_digit(words[0][1])) return {};
  po::option positional;
  positional.value = positional.original_tokens = {words[0]};
  words.erase(words.begin());
  return {positional};
}

Invocation parse(int argc, char** argv) {
  po::options_description known;
  for (const std::span<const Option> options : {global_options(), command_options()}) {
    for (const Option& option : options) {
      const std::string name = option.letter != 0 ? fmt::format("{},{}", option.name, option.letter)
                                                  : std::string(option.name);
      if (option.value.empty()) {
        known.add_options()(name.c_str(), "");
      } else {
        known.add_options()(name.c_str(), po::value<std::string>());
      }
    }
  }
  known.add_options()("manual-page", "")("bash-completion", "");
  const po::parsed_options parsed =
      po::command_line_parser(argc, argv)
          .options(known)
          .style(po::command_line_style::unix_style & ~po::command_line_style::allow_guessing)
          .extra_style_parser(negative_number)
          .run();
  Invocation invocation;
  for (const po::option& option : parsed.options) {
    auto& values =
        option.string_key.empty() ? invocation.arguments : invocation.options[option.string_key];
    values.insert(values.end(), option.value.begin(), option.value.end());
  }
  return invocation;
}

// Moves the command's words out of the arguments.
const Command& take_command(Invocation& invocation) {
  const std::string noun = invocation.argument(0);
  const std::string phrase = noun + ' ' + invocation.argument(1);
  std::vector<std::string_view> names;
  std::vector<std::string_view> verbs;
  for (const Command& command : all_commands()) {
    if (command.name == noun || command.name == phrase) {
      invocation.command = command.name;
      invocation.arguments.erase(invocation.arguments.begin(),
                                 invocation.arguments.begin() + (command.name == noun ? 1 : 2));
      return command;
    }
    std::string_view verb = command.name;
    names.push_back(take_until(verb, ' '));
    if (names.back() == noun) verbs.push_back(verb);
  }
  if (noun.empty()) throw UsageError("name a command");
  if (!verbs.empty())
    throw UsageError(fmt::format("{} needs one of {}", noun, fmt::join(verbs, ", ")));
  const std::string_view near = closest(noun, names);
  throw UsageError(fmt::format("there is no command {}{}", quote(noun),
                               near.empty() ? "" : fmt::format("; did you mean {}?", near)));
}

void check_usage(const Command& command, const Invocation& invocation) {
  if (invocation.arguments.size() < command.least || invocation.arguments.size() > command.most) {
    throw UsageError(fmt::format("{} takes {}", command.name,
                                 command.arguments.empty() ? "no argument" : command.arguments));
  }
  for (const auto& [name, values] : invocation.options) {
    if (std::ranges::count(global_options(), name, &Option::name) == 0 &&
        std::ranges::count(command.options, name) == 0) {
      throw UsageError(fmt::format("{} has no option --{}", command.name, name));
    }
  }
}

void run(Invocation& invocation) {
  if (invocation.argument(0) == "help") {
    invocation.arguments.erase(invocation.arguments.begin());
    invocation.options["help"];
  }
  if (invocation.has("help")) {
    const std::string phrase = invocation.argument(0) + ' ' + invocation.argument(1);
    std::cout << help_text(std::ranges::count(all_commands(), phrase, &Command::name) != 0
                               ? phrase
                               : invocation.argument(0));
  } else if (invocation.has("version")) {
    std::cout << "edgelimitctl " EDGELIMIT_VERSION "\n";
  } else if (invocation.has("manual-page")) {
    std::cout << manual_page();
  } else if (invocation.has("bash-completion")) {
    std::cout << bash_completion();
  } else {
    const Command& command = take_command(invocation);
    check_usage(command, invocation);
    command.run(invocation);
  }
}

int wrong_usage(const std::exception& error, const std::string& command) {
  std::cerr << "edgelimitctl: " << error.what() << "\nSee: edgelimitctl " << command
            << (command.empty() ? "" : " ") << "--help\n";
  return 2;
}

}  // namespace

int main(int argc, char** argv) {
  Invocation invocation;
  try {
    invocation = parse(argc, argv);
    run(invocation);
    if (!std::cout.flush()) throw std::runtime_error("cannot write the output");
    return 0;
  } catch (const po::error& error) {
    return wrong_usage(error, invocation.command);
  } catch (const UsageError& error) {
    return wrong_usage(error, invocation.command);
  } catch (const std::exception& error) {
    std::cerr << "edgelimitctl: " << error.what() << '\n';
    return 1;
  }
}
