#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/api_error.h"
#include "server/fields.h"
#include "server/job.h"

// The parts of a request that every API has.
namespace moat {

// Runs `read`, and moves the path that starts a field's error to where clients look for it.
template <typename Result>
Result read_body(std::string_view text, const ServedModel& model, Result (*read)(Fields&, const ServedModel&)) {
  Fields body = Fields::parse(text, "body");
  try {
    return read(body, model);
  } catch (const ApiError&) {
    throw;
  } catch (const InputError& error) {
    const std::string message = error.what();
    throw ApiError(400, message, message.substr(0, message.find(' ')));
  }
}

// The name that the client knows the model by.
std::string read_model_name(Fields& body, const ServedModel& model);

// The seed, temperature, filters, penalties and cache salt.
void read_sampling(Fields& body, Job& job);

// From a string or a list of them.
std::vector<std::string> read_stop_strings(const JsonField& field);

// A field that clients often send with the value that asks for nothing.
struct Unsupported {
  std::string_view name;
  std::string_view neutral_json;  // "null" if there is no such value
  std::string_view remedy;
};
void refuse_unless_neutral(Fields& fields, std::span<const Unsupported> unsupported);

}  // namespace moat
