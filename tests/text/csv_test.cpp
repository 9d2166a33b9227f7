#include "text/csv.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace moat {
namespace {

using namespace std::string_literals;

constexpr std::string_view kColumns[] = {"gpu", "price", "output_tok_s"};

std::string summary(const std::string& bytes) {
  try {
    const CsvTable table(bytes, "f.csv", kColumns);
    std::string text;
    for (const CsvRow& row : table.rows()) {
      text += fmt::format("{}|{}|{} ", table.text(row, "gpu"), table.number(row, "price").value_or(-1),
                          table.whole_number(row, "output_tok_s").value_or(-1));
    }
    return text;
  } catch (const InputError& error) {
    return error.what();
  }
}

TEST(CsvTable, ReadsFilesAsPeopleSaveThem) {
  const std::string plain = "gpu,price,output_tok_s\nB300,2.5,1568\n";
  std::string utf16 = "\xff\xfe";
  for (const char c : plain) utf16 += {c, '\0'};
  for (const std::string& bytes : {
           plain,
           utf16,
           "```csv\n" + plain + "```\n",
           "\xef\xbb\xbfgpu,price,output_tok_s\r\nB300,$2.50,\"1,568\"\r\n"s,
           "Prices, in \"dollars\n\nGPU;Price;Output tok/s\rB300;2,50 $;1.568\r;;\r"s,
           "sep=;\ngpu;price;output_tok_s;\n# a \"comment\nB300 ; \"2,5\" ;1\xa0"
           "568;"s,
           "\tprice\tgpu\toutput_tok_s\n\tUSD 2.50\tB300\t1'568.0\n\tprice\tgpu\toutput_tok_s\n"s,
           "gpu,note,price,output_tok_s\nB300,\"two\nlines, \"\"quoted\"\"\",2.500,1.568e3\n"s,
       }) {
    EXPECT_EQ(summary(bytes), "B300|2.5|1568 ") << bytes;
  }
  EXPECT_EQ(summary("gpu,price,output_tok_s\nCaf\xe9,n/a,-\nB\nC,70%\n"), "Café|-1|-1 B|-1|-1 C|0.7|-1 ");
}

TEST(CsvTable, NamesTheLineAndTheCause) {
  for (const auto& [bytes, message] : std::initializer_list<std::pair<std::string, std::string>>{
           {"gpu;price\nA;1.568\n", "f.csv, line 2: in price, '1.568' could be 1.568 or 1568"},
           {"gpu,price\nA,\"1,568\"\n", "f.csv, line 2: in price, '1,568' could be 1.568 or 1568"},
           {"gpu;price\nA;2,5\nB;2.5\nC;1,568\n", "f.csv, line 4: in price, '1,568' could be"},
           {"title\ngpu,price\n\nA,2,50\n", "f.csv, line 4: 3 cells, under a header of 2"},
           {"gpu,price\n\"A\nB\",1\nC,€2\n", "f.csv, line 4: in price, '€2' is not a number"},
           {"gpu,price\n\"A,1\nB,2\n", "f.csv, line 2: a quotation mark is never closed"},
           {"gpu,price,Price\n", "f.csv, line 1: two columns are named price"},
           {"gpu,output_tok_s\nA,1.5\n", "f.csv, line 2: in output_tok_s, '1.5' is not a whole number"},
           {"", "f.csv has no header"},
           {"PK\x03\x04", "f.csv is not a text file"},
       }) {
    EXPECT_EQ(summary(bytes).substr(0, message.size()), message);
  }
}

TEST(TypedNumber, RefusesWhatIsNoNumber) {
  for (const char* text :
       {"", "$", "inf", "1e999", "1e", "1,23,4", "1.2.3", "12 34", "1,234 567", "2.5k", "--1", "0x1"}) {
    EXPECT_THROW(parse_typed_number(text, DecimalMark::kPoint), InputError) << text;
  }
}

TEST(TypedNumber, SomeNumbersShowTheirOwnMark) {
  for (const auto& [text, value] : {std::pair("0,125", 0.125),
                                    {"1234,567", 1234.567},
                                    {"1.234.567", 1234567},
                                    {"1,234.5", 1234.5},
                                    {"-$.5", -0.5},
                                    {"1 234,5", 1234.5}}) {
    EXPECT_EQ(parse_typed_number(text, DecimalMark::kUnknown), value) << text;
  }
}

TEST(CsvLine, KeepsNamesAsText) {
  const std::vector<std::string> cells = {"=1+1", "@a,\"b\"", "-2.5", "-2+3", "a;=b", ""};
  EXPECT_EQ(csv_line(cells), "'=1+1,\"'@a,\"\"b\"\"\",-2.5,'-2+3,\"a;=b\",\n");
}

}  // namespace
}  // namespace moat
