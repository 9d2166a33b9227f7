#include "compare/fixture.h"

namespace moat::compare {
namespace {

constexpr const char* kWafer = "examples/wafer.csv";

TEST_F(Compare, GivesWafersFigures) {
  const CompareOptions options{.results = {kWafer}};
  EXPECT_EQ(column(options, "gpu"), (Cells{"MI355X", "B300", "B200"}));
  EXPECT_EQ(column(options, "tok_s_per_dollar"), (Cells{"47.6", "32.6667", "7.32353"}));
  EXPECT_EQ(column(options, "dollars_per_million_tokens")[0], "5.83567");
  const std::string table = run(options);
  for (const char* part : {" 48 ", " 33 ", " 7 ", "$4.12 = 1.65 x MI355X"}) EXPECT_TRUE(holds(table, part));
}

TEST_F(Compare, TheOrderTurnsAtTheBreakEvenPrice) {
  EXPECT_EQ(column({.results = {kWafer}, .prices = {"b300=4.11"}}, "gpu")[0], "B300");
  EXPECT_EQ(column({.results = {kWafer}, .prices = {"B200=$9,NVIDIA B300=4,13"}}, "gpu")[0], "MI355X");
}

TEST_F(Compare, OtherPricesAndAFasterLinkChangeTheRanking) {
  const CompareOptions options{.results = {kWafer, "examples/b200-fast-link.csv"},
                               .price_file = "examples/published-prices.csv"};
  EXPECT_EQ(column(options, "gpu"), (Cells{"MI355X", "B200", "B300", "B200", "B300", "B200", "MI355X", "B200", "B300",
                                           "MI355X", "B200", "B200"}));
  EXPECT_EQ(column(options, "unlike_workload")[1], "yes");
  EXPECT_EQ(column(options, "rival")[0], "8 x B300 TP8 DCP8");
}

TEST_F(Compare, LimitsPickTheFastestLoadThatStatesAndMeetsThem) {
  const std::string sweep = file("sweep.csv", R"(gpu,gpus,concurrency,output_tok_s,ttft_ms,tpot_ms
A,1,1,50,100,19
A,1,8,300,900,25
A,1,16,350,1001,24
A,1,32,400,500,70
A,1,64,500,,20
B,1,1,10,100,99
)");
  const CompareOptions options{.results = {sweep}, .prices = {"A=1,B=1"}, .limits = {1000, 40}};
  EXPECT_EQ(column(options, "output_tok_s"), (Cells{"500", "10", "300", ""}));
  EXPECT_TRUE(holds(run(options), "no load meets the limits"));
}

TEST_F(Compare, ARivalHasALikeWorkloadIfOneDoes) {
  const std::string results = file("r.csv", "gpu,gpus,input_tokens,output_tok_s\nA,1,9,8\nB,1,9,7\nC,1,99,2\nD,1,99,1");
  const std::string prices = file("p.csv", "list,gpu,price_per_gpu_hour,remarks\nx,A,1,dear\nX,B,1\nx,C,1\nx,D,1");
  EXPECT_EQ(column({.results = {results}, .price_file = prices}, "rival"), (Cells{"1 x B", "1 x A", "1 x D", "1 x C"}));
}

TEST_F(Compare, CountsEveryCostOfOwnership) {
  // A GPU-hour is $1 of depreciation and $0.30 of power. Each replica pays for 8 + 2 GPUs, and $5 an hour besides.
  CompareOptions options{.results = {file("r.csv", "gpu,gpus,price_per_gpu_hour,output_tok_s\nA,8,9,3600\nB,1,1,50")}};
  options.price_file = file("p.csv",
                            "gpu,purchase_price_per_gpu,depreciation_years,watts_per_gpu,price_per_kwh,pue,"
                            "utilisation,spare_nodes,gpus_per_node,fixed_monthly,replicas\n"
                            "A,35040,4,1000,0.2,1.5,50%,1,4,7300,2\n");
  EXPECT_EQ(column(options, "dollars_per_hour"), (Cells{"18", "1"}));
  EXPECT_EQ(column(options, "tok_s_per_dollar"), (Cells{"100", "50"}));
  EXPECT_EQ(column(options, "break_even_price"), (Cells{"3.1", "0.5"}));
  options.prices = {"A=3.1"};
  EXPECT_EQ(column(options, "tok_s_per_dollar"), (Cells{"50", "50"}));
}

TEST_F(Compare, RefusesPricesThatWouldMislead) {
  for (const auto& [list, message] : {
           std::pair("gpu,price_per_gpu_hour,utilization\nA,1,70", "line 2: utilization is 70"),
           {"gpu,price_per_gpu_hour,fixed_per_month\nA,1,5", "'fixed_per_month' is not a column"},
           {"gpu,price_per_gpu_hour\nA,1\na,2", "line 3: 'a' already has a price"},
           {"gpu,price_per_gpu_hour\nA,0", "line 2: price_per_gpu_hour is 0"},
           {"gpu,purchase_price_per_gpu\nA,1", "line 2: purchase_price_per_gpu and depreciation_years"},
           {"gpu,price_per_gpu_hour,watts_per_gpu\nA,1,700", "line 2: watts_per_gpu and price_per_kwh"},
       }) {
    EXPECT_TRUE(refuses({.results = {kWafer}, .price_file = file("p.csv", list)}, message));
  }
  for (const char* price : {"2.5", "=1", "A=", "A=-1", "A=1=2", "A=1 B=2", "A=1,500"}) {
    EXPECT_TRUE(refuses({.results = {kWafer}, .prices = {price}}, "--price")) << price;
  }
  EXPECT_TRUE(holds(run({.results = {kWafer}, .prices = {"B3000=1"}}), "B3000"));
}

}  // namespace
}  // namespace moat::compare
