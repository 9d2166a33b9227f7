#include "compare/fixture.h"

namespace moat::compare {
namespace {

TEST_F(Compare, AFolderOfVllmRunsIsOneDeployment) {
  const auto result = [](int users, int throughput, int failed) {
    return fmt::format(R"({{"model_id": "/m/K3/", "request_rate": "inf", "max_concurrency": {}, "completed": 10,
        "failed": {}, "total_input_tokens": 10{}0, "total_output_tokens": 4000, "output_throughput": {},
        "median_ttft_ms": 80, "mean_ttft_ms": 99, "median_tpot_ms": 20}})",
                       users, failed, users, throughput);
  };
  file("a.json", result(16, 500, 0));
  file("b.json", result(32, 800, 0));
  const std::filesystem::path lossy = file("c.json", result(64, 900, 5));
  const CompareOptions options{.results = {lossy.parent_path().string() + "@16xH200"}, .prices = {"H200=2"}};
  EXPECT_EQ(column(options, "tok_s_per_dollar"), Cells{"25"});
  EXPECT_EQ(column(options, "ttft_ms"), Cells{"80"});
  EXPECT_TRUE(holds(run(options), "c.json, line 1: left out a run in which 5 requests failed"));
  EXPECT_TRUE(refuses({.results = {lossy.parent_path()}}, "a.json, line 1: the kind or number of GPUs is not given"));
}

TEST_F(Compare, ReadsSglangsLinesAndKeepsItsKeyOut) {
  const std::string line = R"({"request_rate": Infinity, "x": -Infinity, "std": NaN, "completed": 2, )"
                           R"("total_input_tokens": 20, "total_output_tokens": 202, "output_throughput": 70, )"
                           R"("median_ttft_ms": 100, "mean_e2e_latency_ms": 2100, "median_itl_ms": 60, )"
                           R"("server_info": {"api_key": "secret", "model_path": "Infinity \" {"}})";
  CompareOptions options{.results = {file("s.jsonl", "\xef\xbb\xbf" + line + "\r\n\r\n" + line)}, .hardware = {"A", 1}};
  EXPECT_EQ(column(options, "tpot_ms"), Cells{"20"});
  EXPECT_EQ(column(options, "model"), Cells{"Infinity \" {"});
  options.format = Format::kHtml;
  EXPECT_FALSE(holds(run(options), "secret"));
  options.results = {file("cut.jsonl", line + "\n" + line.substr(0, line.find("secret") + 6))};
  EXPECT_TRUE(refuses(options, "cut.jsonl, line 2: "));
  EXPECT_FALSE(refuses(options, "secret"));
}

TEST_F(Compare, AveragesTheRepeatsOfMoatsCompleteRuns) {
  const CompareOptions options{.results = {file("m.json", R"({"format": "moat-bench", "version": 1,
      "server": {"model": "k3", "rehearsal": true, "gpu": "H200", "gpus": 8}, "runs": [
      {"kind": "load", "complete": true, "concurrency": 8, "output_tok_s": 100, "ttft_ms": {"median": 10}},
      {"kind": "load", "complete": true, "concurrency": 8, "output_tok_s": 120, "ttft_ms": {"median": 30}},
      {"kind": "load", "complete": false, "concurrency": 16, "output_tok_s": 999, "ttft_ms": null},
      {"kind": "cold_prefill", "complete": true, "concurrency": 1, "output_tok_s": 999}]})")}};
  EXPECT_EQ(column(options, "output_tok_s"), Cells{"110"});
  EXPECT_EQ(column(options, "ttft_ms"), Cells{"20"});
  EXPECT_EQ(column(options, "evidence"), Cells{"rehearsed"});
  EXPECT_TRUE(holds(run(options), "H200 lacks a price"));
}

TEST_F(Compare, KeepsPredictionsAndOtherWorkloadsApart) {
  const CompareOptions options{.results = {file("p.csv", R"(gpu,gpus,tp,input_tokens,output_tok_s,predicted_output_tok_s
A,8,8,1000,100,130
A,8,8,1010,,150
A,8,8,8000,40,
A,8,8,9,,
)")}};
  EXPECT_EQ(column(options, "evidence"), (Cells{"measured", "predicted", "measured"}));
  EXPECT_EQ(column(options, "output_tok_s"), (Cells{"100", "150", "40"}));
  EXPECT_EQ(column(options, "unlike_workload"), (Cells{"no", "no", "yes"}));
  EXPECT_TRUE(holds(run(options), "p.csv, line 5: left out"));
}

TEST_F(Compare, ASharedPrefixMakesAWorkloadUnlike) {
  const auto result = [&](const std::string& name) {
    return file(name + ".json",
                R"({"format": "moat-bench", "version": 1, "server": {"gpu": "NVIDIA H100 SXM", "gpus": 8},
        "runs": [{"kind": "load", "complete": true, "output_tok_s": 9}], "workload": {"name": ")" +
                    name + "\"}}");
  };
  const std::string typed = file("t.csv", "gpu,gpus,output_tok_s\nh100,8,9");
  EXPECT_EQ(column({.results = {typed, result("synthetic"), result("synthetic+shared-prefix")}}, "unlike_workload"),
            (Cells{"no", "no", "yes"}));
}

TEST_F(Compare, NamesThePlaceOfABadResult) {
  for (const auto& [content, message] : {
           std::pair("gpu,gpus,output_tok_s\nA,8,-1", "r, line 2: the throughput is -1"),
           {"gpu,gpus,output_tok_s\nA,0,1", "r, line 2: the kind or number of GPUs"},
           {"gpu,gpus,speed\nA,8,1", "r has no column output_tok_s"},
           {"gpu,gpus,output_tok_s,utilization\nA,8,1,0.5", "move the column utilization"},
           {"gpu,gpus,output_tok_s\n", "nothing to compare"},
           {"gpu,gpus,output_tok_s,evidence\nA,8,1,guessed", "r, line 2: evidence is 'guessed'"},
           {R"({"format": "moat-bench", "version": 2})", "another version"},
           {R"({"output_throughput": []})", "output_throughput is not a number"},
           {R"({"hidden_size": 1})", "is not a result"},
       }) {
    EXPECT_TRUE(refuses({.results = {file("r", content)}}, message));
  }
  EXPECT_TRUE(refuses({.results = {"absent.csv"}}, "cannot read absent.csv"));
  EXPECT_TRUE(refuses({.results = {"examples/wafer.csv@B300"}}, "as in @8xB300"));
}

TEST_F(Compare, NamesStayText) {
  CompareOptions options{.results = {file("n.csv",
                                          "name,gpu,gpus,price_per_gpu_hour,output_tok_s\n"
                                          "=1+1 <b>|\x1b[2J,A,1,1,5\nx,\"<i>\"\"\",1,1,5\n")}};
  EXPECT_FALSE(holds(run(options), "\x1b"));
  EXPECT_EQ(column(options, "name")[0], "'=1+1 <b>| [2J");
  options.format = Format::kMarkdown;
  EXPECT_TRUE(holds(run(options), R"(\<b\>\| \[2J)"));
  options.format = Format::kHtml;
  const std::string page = run(options);
  EXPECT_TRUE(holds(page, "&#60;i&#62;&#34;"));
  for (const char* part : {"<b>", "<i>", "http:", "https:", "nan"}) EXPECT_FALSE(holds(page, part)) << part;
}

TEST_F(Compare, WritesTheFormatThatTheNameAsksForButNeverOverAnInput) {
  const std::string input = file("in.csv", "gpu,gpus,output_tok_s\nA,1,5");
  const std::string page = file("out.HTML", "");
  EXPECT_TRUE(holds(run({.results = {input}, .output = page}), "At peak"));
  EXPECT_TRUE(test::read_file(page).starts_with("<!doctype html>"));
  EXPECT_TRUE(refuses({.results = {input}, .output = input}, "is an input"));
  EXPECT_TRUE(refuses({.results = {input}, .output = input + "/x"}, "cannot write"));
}

}  // namespace
}  // namespace moat::compare
