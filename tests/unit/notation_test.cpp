// The small notations: durations, sizes, rates, dates, addresses and lists of networks.
#include "base/network_map.h"
#include "config/network_list.h"
#include "config/values.h"
#include "limiter/facts.h"
#include "tests/unit/checks.h"

namespace edgelimit {
namespace {

template <class Value>
void expect_reads(Value (*parse)(std::string_view),
                  std::initializer_list<std::pair<const char*, std::type_identity_t<Value>>> good,
                  std::initializer_list<const char*> bad) {
  for (const auto& [text, value] : good) EXPECT_EQ(parse(text), value) << text;
  for (const char* text : bad) EXPECT_THROW(parse(text), Error) << text;
}

TEST(Notation, DurationsNeedAUnit) {
  expect_reads<Nanos>(parse_duration,
                      {{"250ms", 250ms}, {" 1 M ", 1min}, {"1h30m", 90min}, {"7d", 168h}},
                      {"", "10", "s", "-1s", "1.5s", "1w", "3651d", "99999999999s", "3650d1ms"});
}

TEST(Notation, SizesAreDecimalOrBinary) {
  expect_reads(parse_size,
               {{"512", 512}, {"10MB", 10'000'000}, {"1.5 kib", 1536}, {"1m", 1'048'576}},
               {"", "MB", "-1", "nan", "inf", "1e3", "1025GiB", "5 bits"});
}

TEST(Notation, ARequestRateIsNeverRoundedFaster) {
  expect_reads(
      parse_request_rate,
      {{"5/s", 200ms}, {"5r/s", 200ms}, {"1/m", 60s}, {"1 / 10s", 10s}, {"3/sec", 333'333'334ns}},
      {"", "5", "5/", "0/s", "/s", "1/0s", "0.5/s", "20000000/s"});
}

TEST(Notation, ByteRatesAreBytesASecond) {
  expect_reads(parse_byte_rate, {{"2MiB/s", 2'097'152}, {"60kB/min", 1000}}, {"2MiB", "1B/s"});
}

TEST(Notation, DatesAreUtcUnlessTheySayOtherwise) {
  const WallTime day = std::chrono::sys_days{2028y / 2 / 29};
  expect_reads(parse_date,
               {{"2028-02-29", day},
                {"2028-02-29T12:00:00Z", day + 12h},
                {"2028-02-29 12:00:00+02:00", day + 10h},
                {"9999-12-31", WallTime::max()}},
               {"", "tomorrow", "2027-02-29", "29/02/2028"});
}

TEST(Notation, NetworksAreComparedByValue) {
  expect_reads(+[](std::string_view text) { return Network::parse(text).text(); },
               {{" 10.1.2.3 / 8", "10.0.0.0/8"},
                {"::FFFF:198.51.100.7", "198.51.100.7"},
                {"::ffff:10.0.0.0/104", "10.0.0.0/8"},
                {"2001:0DB8:0::1/33", "2001:db8::/33"}},
               {"", "10.0.0", "010.0.0.1", "10.0.0.0/", "10.0.0.0/-1", "::/129", "localhost"});
}

TEST(Notation, EndpointsNeedAPortOrAPath) {
  expect_reads(+[](std::string_view text) { return Endpoint::parse(text).text(); },
               {{"localhost:80", "127.0.0.1:80"},
                {"[::]:8080", "[::]:8080"},
                {"unix:///run/x", "unix:/run/x"}},
               {"", "8080", ":8080", "::1:80", "0.0.0.0:0", "0.0.0.0:65536", "unix:", "unix://"});
}

TEST(Source, IsAnIpv4AddressOrAnIpv6Slash64) {
  for (const auto& [address, network] : {std::pair{"198.51.100.7", "198.51.100.7"},
                                         {"::ffff:198.51.100.7", "198.51.100.7"},
                                         {"2001:db8:0:1:ffff::4", "2001:db8:0:1::/64"},
                                         {"::1", "::/64"}}) {
    const Source source = Source::of(*Address::parse(address), Prefixes());
    EXPECT_NE(source.key, 0U);
    EXPECT_EQ(source.network(Prefixes()).text(), network);
  }
}

TEST(Address, OfATranslatorIsTheIpv4AddressInItIfThatIsPublic) {
  for (const char* text : {"64:ff9b::198.51.100.7", "64:FF9B:0::c633:6407",
                           "64:ff9b:1::198.51.100.7", "64:ff9b:1:abcd::198.51.100.7"}) {
    EXPECT_EQ(Address::parse(text)->text(), "198.51.100.7");
    EXPECT_EQ(Address::from_ipv6(Address::parse_literal(text)->octets.data()).text(),
              "198.51.100.7");
  }
  for (const char* text :
       {"64:ff9b::127.0.0.1", "64:ff9b::10.0.0.1", "64:ff9b::172.31.0.1", "64:ff9b::192.168.0.1",
        "64:ff9b::169.254.0.1", "64:ff9b::100.64.0.1", "64:ff9b::0.0.0.1", "64:ff9b::224.0.0.1",
        "64:ff9b:1::10.0.0.1", "64:ff9b::1:198.51.100.7", "64:ff9b:0:1::198.51.100.7",
        "64:ff9b:2::198.51.100.7", "64:ff9b:1:c633:64:700::", "2002:c633:6407::1",
        "::198.51.100.7"}) {
    EXPECT_FALSE(Address::parse(text)->is_ipv4()) << text;
  }
  EXPECT_EQ(Endpoint::parse("[64:ff9b::198.51.100.7]:80").text(), "[64:ff9b::c633:6407]:80");
  EXPECT_EQ(Network::parse("64:ff9b::198.51.100.7/120").text(), "198.51.100.0/24");
  EXPECT_EQ(Network::parse("64:ff9b::198.51.100.7/96").text(), "64:ff9b::/96");
}

TEST(Source, IsOneForAllTunnelsOfAnIpv4Address) {
  for (const char* text : {"2002:c633:6407::1", "2002:c633:6407:ffff::9",
                           "2001:0:c000:201:8000:1234:39cc:9bf8", "2001:0:1:2:0:1:39cc:9bf8"}) {
    const Address address = *Address::parse(text);
    EXPECT_EQ(Source::of(address, Prefixes()).network(Prefixes()).text(), "2002:c633:6407::/48");
    EXPECT_EQ(Network::around(address, 32, 128).text(), "2002:c633:6407::/48");
    EXPECT_EQ(Network::around(address, 32, 32).text(), "2002:c633::/32");
  }
}

TEST(NetworkMap, FindsTheLongestPrefixOfTheSameFamily) {
  NetworkMap<std::string> map;
  for (const char* text : {"10.0.0.0/8", "10.1.2.3", "10.1.0.0/17", "::/0"}) {
    map.assign(Network::parse(text), text);
  }
  for (const auto& [address, network] : {std::pair{"10.1.2.3", "10.1.2.3"},
                                         {"10.1.127.255", "10.1.0.0/17"},
                                         {"10.1.128.0", "10.0.0.0/8"},
                                         {"2001:db8::1", "::/0"},
                                         {"11.0.0.0", "none"}}) {
    const std::string* found = map.find(*Address::parse(address), [](auto&) { return true; });
    EXPECT_EQ(found != nullptr ? *found : "none", network);
  }
}

TEST(NetworkList, SkipsCommentsAndFurtherColumns) {
  EXPECT_EQ(parse_network_list("; head\r\n192.0.2.0/24 ; SBL1\r\n\n\"10.0.0.1\",bot\n ::1\t7 # x",
                               "list"),
            (std::vector{Network::parse("192.0.2.0/24"), Network::parse("10.0.0.1"),
                         Network::parse("::1")}));
}

TEST(NetworkList, RefusesALineThatItWouldMisread) {
  for (const std::string line :
       {"junk", "10.0.0.1 - 10.0.0.9", "10.0.0.1-10.0.0.9", "10.0.0.0 /8", "10.0.0.0 255.0.0.0",
        "10.0.0.1,10.0.0.2", "10.0.0.1;10.0.0.2", "10.0.0.0;8", R"("10.0.0.1";"10.0.0.2")"}) {
    EXPECT_TRUE(fails_with([&] { parse_network_list("192.0.2.1\n" + line, "bad.txt"); },
                           {"bad.txt:2: ", "nothing was changed"}))
        << line;
  }
}

}  // namespace
}  // namespace edgelimit
