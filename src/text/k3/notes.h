#pragma once

#include <string_view>

// The system notes that K3 was trained on, to the letter. Each {} takes JSON, or the level of effort.
namespace moat::k3 {

inline constexpr std::string_view kDeclareToolsNote =
    "# Tools\nHere are the available tools, described in JSONSchema.\n\n```json\n{}\n```";

inline constexpr std::string_view kExtendToolsNote =
    "## New Tools Available\nThe system dynamically extends the toolset via lazy-loading.\n"
    "You have access to all existing and extended tools.\nHere are the specs for the extended tools.\n\n"
    "```json\n{}\n```";

inline constexpr std::string_view kEffortNote =
    "`thinking_effort` guides on how much to think in your thinking channel (not including the response channel), "
    "supported values include `low`, `medium`, `high`, and `max`.\n"
    "Now the system is invoked with `thinking_effort={}`.";

inline constexpr std::string_view kToolsRequiredNote =
    "The system is invoked with `tool_choice=required`.\nYou MUST call tools in the next message.";

inline constexpr std::string_view kNoToolsNote =
    "The system is invoked with `tool_choice=none`.\nYou MUST NOT call any tools in the next message.";

inline constexpr std::string_view kJsonObjectNote =
    "The system is invoked with `response_format=json_object`.\n"
    "Your response must be raw JSON data without markdown code blocks (```json) or any additional formatting.";

inline constexpr std::string_view kJsonSchemaNote =
    "The system is invoked with `response_format=json_schema`.\n"
    "Your response must be raw JSON data without markdown code blocks (```json) or any additional formatting.\n"
    "The JSON data must match the following schema:\n```json\n{}\n```";

}  // namespace moat::k3
